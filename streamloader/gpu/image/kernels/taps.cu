// The weights of Pillow's antialiased resize. They equal Pillow's only if every operation is
// rounded to a double in this order, so multiplications and additions must not be fused.
#include "../../jpeg/kernels/records.cuh"
#include "taps.cuh"

// The triangle for radius 1; the cubic with a = -0.5 for radius 2.
__device__ inline double filter(int radius, double x) {
  x = fabs(x);
  if (x >= radius) return 0;
  if (radius == 1) return 1 - x;
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

// blockIdx.y picks the axis.
extern "C" __global__ void make_taps(const Job* jobs, i64 radius) {
  const Job& job = jobs[blockIdx.x];
  const Axis axis = blockIdx.y ? job.y : job.x;
  const Taps taps{blockIdx.y ? job.y_taps : job.x_taps, axis.window_length};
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
