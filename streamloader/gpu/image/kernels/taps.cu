// The weights of Pillow's antialiased resize. They equal Pillow's only if every operation is
// rounded to a double in this order, so multiplications and additions must not be fused.
#include "taps.cuh"
#include "views.cuh"

__device__ inline double sinc(double x) {
  x *= 3.14159265358979323846;
  return x == 0 ? 1 : sin(x) / x;
}

// The triangle for radius 1; the cubic with a = -0.5 for radius 2; Lanczos's for radius 3.
__device__ inline double filter(int radius, double x) {
  x = fabs(x);
  if (x >= radius) return 0;
  if (radius == 1) return 1 - x;
  if (radius == 3) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

// blockIdx.y picks the axis.
extern "C" __global__ void make_taps(const Job* jobs, const View* views, i64 images,
                                     const Framing* framing) {
  const Task task(jobs, views, images, *framing);
  const Axis axis = blockIdx.y ? task.view.y : task.view.x;
  const Taps taps{
      blockIdx.y ? task.job.y_taps + task.view.y_taps : task.job.x_taps + task.view.x_taps,
      axis.window_length};
  const int radius = framing->radius;
  const double scale = (double)axis.crop_length / axis.resized, spread = scale < 1 ? 1 : scale;
  const double reach = radius * spread, shrink = 1 / spread;

  for (int output = threadIdx.x; output < axis.window_length; output += blockDim.x) {
    const int place = axis.window_start + output;
    if (place < 0 || place >= axis.resized) {
      taps.first(output) = taps.count(output) = 0;
      continue;
    }
    const double centre = (place + 0.5) * scale;
    const int first = max((int)(centre - reach + 0.5), 0);
    const int count = min((int)(centre + reach + 0.5), axis.crop_length) - first;
    const auto raw = [&](int tap) { return filter(radius, (first + tap - centre + 0.5) * shrink); };
    double total = 0;
    for (int tap = 0; tap < count; tap++) total += raw(tap);
    for (int tap = 0; tap < count; tap++) {
      const double weight = raw(tap) / total * (1 << WEIGHT_BITS);
      taps.weight(output, tap) = weight < 0 ? weight - 0.5 : weight + 0.5;
    }
    taps.first(output) = axis.crop_start + first - axis.pixel_start;
    taps.count(output) = count;
  }
}
