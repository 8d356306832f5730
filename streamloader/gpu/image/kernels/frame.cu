// Chooses each image's crop and flip, and works out which of its pixels that takes, and how much
// memory. The choice is that of fields/image/geometry.py, number for number: a test holds them
// together.
#include "../../jpeg/kernels/records.cuh"
#include "../../jpeg/kernels/scans.cuh"

constexpr int ATTEMPTS = 10;
// What each of a sample's random numbers is for.
constexpr int FOR_FLIP = 0, FOR_PLACE = 1, FOR_AREAS = 3, FOR_RATIOS = FOR_AREAS + ATTEMPTS;

constexpr int CHROMA_REACH = 2;              // pixels on either side that upsampling looks at
constexpr i64 MAX_REGION_BYTES = 1ll << 32;  // later stages count a region's words in an int
constexpr i64 REGION_ALIGNMENT = sizeof(Bytes16);

// Output number `counter` of SplitMix64, in [0, 1).
__device__ inline double uniform(u64 seed, int counter) {
  u64 x = (counter + 1) * 0x9E3779B97F4A7C15ull + seed;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
  x = (x ^ x >> 27) * 0x94D049BB133111EBull;
  return ((x ^ x >> 31) >> 11) * 0x1p-53;
}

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

// Resizes until both targets are met, and keeps a window.
__device__ void cover(const Framing& framing, u64 seed, int number, Axis& axis, const Axis& other) {
  const int target = framing.resize ? framing.resize : axis.window_length;
  const int other_target = framing.resize ? framing.resize : other.window_length;
  axis.resized = max((i64)target, (i64)other_target * axis.crop_length / other.crop_length);
  const int spare = axis.resized - axis.window_length;
  axis.window_start = spare < 0                ? -(-spare / 2)
                      : framing.crop == RANDOM ? anywhere(spare, seed, number)
                                               : (int)rint(spare / 2.0);
}

// Fills in the pixels that the window needs, and gives the bytes of its taps.
__device__ i64 trace(Axis& axis, int radius) {
  const double scale = (double)axis.crop_length / axis.resized, reach = radius * fmax(scale, 1.0);
  // Wider by a fraction of a pixel than what taps.cu reads, so rounding cannot matter.
  const i64 low = axis.window_start * scale - reach;
  const i64 high = (i64)((axis.window_start + axis.window_length) * scale + reach) + 1;
  const int end = axis.crop_start + min(high, (i64)axis.crop_length);
  axis.pixel_start = axis.crop_start + max(low, 0ll);
  axis.pixel_count = end - axis.pixel_start;
  return sizeof(int) * axis.window_length * ((i64)(2 * reach) + 4);
}

// Where an upright axis' pixels lie along the stored axis that it comes from.
__device__ Stretch stored(const Axis& axis, bool is_mirrored, int size, int mcu_size) {
  const int start = is_mirrored ? size - axis.pixel_start - axis.pixel_count : axis.pixel_start;
  const int first_mcu = max(start - CHROMA_REACH, 0) / mcu_size;
  const int last_mcu = (min(start + axis.pixel_count + CHROMA_REACH, size) - 1) / mcu_size;
  return {start, axis.pixel_count, first_mcu, last_mcu + 1 - first_mcu};
}

// Leaves a region's size in its pointer, for the host to turn into an address.
template <typename T>
__device__ bool ask_for(T*& region, i64 size) {
  region = (T*)((size + REGION_ALIGNMENT - 1) / REGION_ALIGNMENT * REGION_ALIGNMENT);
  return size < MAX_REGION_BYTES;
}

// One thread an image.
extern "C" __global__ void frame(Job* jobs, const File* files, Header* headers,
                                 const Framing* given) {
  const int image = blockIdx.x;
  const Framing framing = *given;
  Header& header = headers[image];
  if (header.status != OK) return;
  const u64 seed = files[image].seed;
  const int width = framing.crop == WHOLE ? header.upright_width : framing.width;
  const int height = framing.crop == WHOLE ? header.upright_height : framing.height;
  Job job{};
  job.image = image;
  job.flip = uniform(seed, FOR_FLIP) < framing.flip;
  Axis &x = job.x, &y = job.y;
  x.crop_length = header.upright_width;
  y.crop_length = header.upright_height;
  x.resized = x.window_length = width;
  y.resized = y.window_length = height;
  if (framing.crop == RANDOM_RESIZED) crop_at_random(framing, seed, x, y);
  if (framing.crop == CENTRE || framing.crop == RANDOM) {
    cover(framing, seed, 0, x, y);
    cover(framing, seed, 1, y, x);
  }

  bool fits = (double)header.width * header.height <= framing.max_pixels;
  fits &= ask_for(job.x_taps, trace(x, framing.radius));
  fits &= ask_for(job.y_taps, trace(y, framing.radius));
  const int orientation = header.orientation;
  job.columns = stored(transposes(orientation) ? y : x, mirrors_columns(orientation), header.width,
                       header.mcu_width);
  job.rows = stored(transposes(orientation) ? x : y, mirrors_rows(orientation), header.height,
                    header.mcu_height);
  const i64 mcus = (i64)job.columns.mcu_count * job.rows.mcu_count;
  fits &= ask_for(job.words, files[image].size - header.scan + STREAM_PADDING + sizeof(u32));
  fits &= ask_for(job.interval_ends, sizeof(u32) * header.intervals);
  fits &= ask_for(job.blocks, mcus * header.blocks_per_mcu * BLOCK_BYTES);
  fits &= ask_for(job.decoded, sizeof(u32) * x.pixel_count * y.pixel_count);
  fits &= ask_for(job.narrowed, sizeof(u32) * x.window_length * y.pixel_count);
  if (header.is_progressive) {
    fits &= ask_for(job.progress, sizeof(Progress) + sizeof(u64) * count_histories(job, header));
  }
  if (!fits) header.status = UNSUPPORTED;
  jobs[image] = job;
}
