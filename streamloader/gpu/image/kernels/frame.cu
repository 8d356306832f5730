// Chooses the crop and flip of each view of an image, and works out which pixels they take, and how
// much memory. The choice is that of fields/image/geometry.py, number for number: a test holds them
// together.
#include "../../device/random.cuh"
#include "../../jpeg/kernels/regions.cuh"
#include "../../png/kernels/regions.cuh"
#include "../../png/kernels/samples.cuh"
#include "../../webp/kernels/macroblock.cuh"
#include "views.cuh"

constexpr int ATTEMPTS = 10;
// What each of a sample's random numbers is for.
constexpr int FOR_FLIP = 0, FOR_PLACE = 1, FOR_AREAS = 3, FOR_RATIOS = FOR_AREAS + ATTEMPTS;
constexpr int FOR_SIDE = FOR_RATIOS + ATTEMPTS;

__device__ inline int anywhere(int spare, u64 seed, int axis) {
  return uniform(seed, FOR_PLACE + axis) * (spare + 1);
}

// torchvision's RandomResizedCrop. The axes come with the whole image as their crop.
__device__ void crop_at_random(const Framing& framing, u64 seed, Axis& x, Axis& y) {
  const int width = x.crop_length, height = y.crop_length;
  for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
    const double area_draw = uniform(seed, FOR_AREAS + attempt);
    const double area =
        (i64)width * height * (framing.least + area_draw * (framing.most - framing.least));
    const double ratio =
        framing.narrowest * exp(uniform(seed, FOR_RATIOS + attempt) * framing.log_ratios);
    const double across = rint(sqrt(area * ratio)), down = rint(sqrt(area / ratio));
    if (across > 0 && across <= width && down > 0 && down <= height) {
      x.crop_length = across;
      y.crop_length = down;
      x.crop_start = anywhere(width - x.crop_length, seed, 0);
      y.crop_start = anywhere(height - y.crop_length, seed, 1);
      return;
    }
  }
  x.crop_length = fmax(fmin((double)width, rint(height * framing.widest)), 1.0);
  y.crop_length = fmax(fmin((double)height, rint(width / framing.narrowest)), 1.0);
  x.crop_start = (width - x.crop_length) / 2;
  y.crop_start = (height - y.crop_length) / 2;
}

// The length of an axis that keeps the shape, and meets its own target and the other's.
__device__ inline int covering(const Axis& axis, int target, const Axis& other, int other_target) {
  return max((i64)target, (i64)other_target * axis.crop_length / other.crop_length);
}

// The length of an axis that keeps the shape, and fits the window.
__device__ inline int contained(const Axis& axis, const Axis& other) {
  const double kept = rint((double)axis.crop_length / other.crop_length * other.window_length);
  return fmin(fmax(kept, 1.0), (double)axis.window_length);
}

__device__ inline void round_to_multiple(const Framing& framing, Axis& axis) {
  int most = framing.max_size ? framing.max_size : 0x7FFFFFFF;
  if (framing.crop == PADDED) most = min(most, axis.window_length);
  const int steps = rint((double)axis.resized / framing.multiple);
  axis.resized = clamp(steps, 1, most / framing.multiple) * framing.multiple;
}

// Resizes the whole image and keeps its shape.
__device__ void keep_shape(const Framing& framing, u64 seed, Axis& x, Axis& y) {
  if (framing.shortest) {
    const int choices = framing.longest - framing.shortest + 1;
    const int side = framing.shortest + (int)(uniform(seed, FOR_SIDE) * choices);
    x.resized = covering(x, side, y, side);
    y.resized = covering(y, side, x, side);
  } else if (framing.crop == WHOLE) {
    x.resized = x.crop_length;
    y.resized = y.crop_length;
  } else if (framing.crop == PADDED) {
    x.resized = contained(x, y);
    y.resized = contained(y, x);
  } else {
    x.resized = covering(x, x.window_length, y, y.window_length);
    y.resized = covering(y, y.window_length, x, x.window_length);
  }
  const int long_side = max(x.resized, y.resized);
  if (framing.max_size && long_side > framing.max_size) {
    x.resized = max((i64)framing.max_size * x.resized / long_side, 1ll);
    y.resized = max((i64)framing.max_size * y.resized / long_side, 1ll);
  }
  if (framing.crop == PADDED && (x.resized > x.window_length || y.resized > y.window_length)) {
    x.resized = contained(x, y);
    y.resized = contained(y, x);
  }
  if (framing.multiple > 1) {
    round_to_multiple(framing, x);
    round_to_multiple(framing, y);
  }
}

__device__ void place_window(const Framing& framing, u64 seed, int number, Axis& axis) {
  if (framing.crop == WHOLE) axis.window_length = axis.resized;
  const int spare = axis.resized - axis.window_length;
  axis.window_start = spare < 0 && framing.crop != PADDED ? -(-spare / 2)
                      : framing.crop == RANDOM            ? anywhere(spare, seed, number)
                                                          : (int)rint(spare / 2.0);
}

__device__ View choose_view(const Framing& framing, u64 seed, const Header& header,
                            const i64* bucket) {
  View view{};
  view.flip = uniform(seed, FOR_FLIP) < framing.flip;
  Axis &x = view.x, &y = view.y;
  x.crop_length = header.upright_width;
  y.crop_length = header.upright_height;
  x.resized = x.window_length = framing.is_bucketed ? bucket[0] : framing.width;
  y.resized = y.window_length = framing.is_bucketed ? bucket[1] : framing.height;
  if (framing.crop == RANDOM_RESIZED) {
    crop_at_random(framing, seed, x, y);
  } else if (framing.crop != STRETCHED) {
    keep_shape(framing, seed, x, y);
    place_window(framing, seed, 0, x);
    place_window(framing, seed, 1, y);
  }
  return view;
}

// Fills in the pixels that the window needs, and gives the words of its taps.
__device__ i64 trace(Axis& axis, int radius) {
  const double scale = (double)axis.crop_length / axis.resized, reach = radius * fmax(scale, 1.0);
  // Wider by a fraction of a pixel than what taps.cu reads, so rounding cannot matter.
  const i64 low = axis.window_start * scale - reach;
  const i64 high = (i64)((axis.window_start + axis.window_length) * scale + reach) + 1;
  const int end = axis.crop_start + min(high, (i64)axis.crop_length);
  axis.pixel_start = axis.crop_start + max(low, 0ll);
  axis.pixel_count = end - axis.pixel_start;
  return axis.window_length * ((i64)(2 * reach) + 4);
}

// The pixels along an upright axis that any view needs.
struct Needed {
  int start = 0x7FFFFFFF, end = 0;

  __device__ void add(const Axis& axis) {
    start = min(start, axis.pixel_start);
    end = max(end, axis.pixel_start + axis.pixel_count);
  }

  __device__ int count() const { return end - start; }
};

// Where they lie along the stored axis that they come from.
__device__ Stretch stored(Needed needed, bool is_mirrored, int size) {
  return {is_mirrored ? size - needed.end : needed.start, needed.count(), 0, 0};
}

// Whether the kernels give a field's view of a PNG just as fields/image/pixels.py does.
__device__ bool takes_png(const Header& header, const File& file, const Framing& framing,
                          const Framing& first, const View& view) {
  const Png png(header, file);
  // The fields share the pixels, and so what lies behind them.
  if (png.has_alpha() && framing.background != first.background) return false;
  if (framing.background != NO_BACKGROUND && !png.has_plain_alpha()) return false;
  if (!is_fine(header, framing)) return true;
  // Floats show the last bit of a sine, and the other order in which a thin strip is summed.
  const auto is_strip = [](const Axis& axis) { return axis.resized > 16ll * axis.window_length; };
  return framing.radius < 3 && !is_strip(view.x) && !is_strip(view.y);
}

// One thread an image. `seeds` has a row for each field. `buckets` has a width and a height for
// each image, if any field is bucketed.
extern "C" __global__ void frame(Job* jobs, View* views, const File* files, Header* headers,
                                 const Framing* framings, i64 fields, const u64* seeds,
                                 const i64* buckets) {
  const int image = blockIdx.x;
  const i64 images = gridDim.x;
  Header& header = headers[image];
  if (header.status != OK) return;
  bool fits = (double)header.width * header.height <= framings->max_pixels;
  const i64* const bucket = buckets ? buckets + 2 * image : nullptr;
  Needed x, y;
  i64 most_x_taps = 0, most_y_taps = 0, most_narrowed = 0;
  for (int field = 0; field < fields; field++) {
    const Framing& framing = framings[field];
    const u64 seed = seeds[field * images + image];
    i64 x_taps = 0, y_taps = 0, narrowed = 0;
    for (int number = 0; number < framing.views; number++) {
      View view = choose_view(framing, view_seed(seed, number), header, bucket);
      const double pixels = (double)view.x.window_length * view.y.window_length;
      fits &= framing.crop != WHOLE || pixels <= fmin(framing.max_pixels, MAX_REGION_BYTES / 4.0);
      fits &= !is_png(header) || takes_png(header, files[image], framing, *framings, view);
      view.x_taps = x_taps;
      view.y_taps = y_taps;
      view.narrowed = narrowed;
      x_taps += trace(view.x, framing.radius);
      y_taps += trace(view.y, framing.radius);
      narrowed += (i64)view.x.window_length * view.y.pixel_count *
                  (is_fine(header, framing) ? framing.channels : 1);
      x.add(view.x);
      y.add(view.y);
      views[(framing.first_view + number) * images + image] = view;
    }
    most_x_taps = max(most_x_taps, x_taps);
    most_y_taps = max(most_y_taps, y_taps);
    most_narrowed = max(most_narrowed, narrowed);
  }

  Job job{};
  job.image = image;
  job.left = x.start;
  job.top = y.start;
  job.width = x.count();
  fits &= ask_for(job.x_taps, sizeof(int) * most_x_taps);
  fits &= ask_for(job.y_taps, sizeof(int) * most_y_taps);
  const int orientation = header.orientation;
  job.columns = stored(transposes(orientation) ? y : x, mirrors_columns(orientation), header.width);
  job.rows = stored(transposes(orientation) ? x : y, mirrors_rows(orientation), header.height);
  fits &= ask_for(job.decoded, sizeof(u32) * x.count() * y.count());
  fits &= ask_for(job.narrowed, sizeof(u32) * most_narrowed);
  if (header.kind == WEBP) {
    fits &= plan_webp(job, header, files[image]);
  } else if (header.kind != FRAME) {
    fits &= is_png(header) ? plan_png(job, header) : plan_jpeg(job, header, files[image]);
  }
  if (!fits) header.status = UNSUPPORTED;
  jobs[image] = job;
}
