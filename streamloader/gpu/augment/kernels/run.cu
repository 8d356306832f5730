// Takes each image through its steps. A block keeps one image until it is done, so that a step
// costs a barrier and no launch, and working memory is needed only for the images in hand.
#include "../../device/random.cuh"
#include "colour.cuh"
#include "filters.cuh"
#include "warp.cuh"

namespace augment {

__device__ inline void load(Canvas& canvas, const u8* levels, int channels) {
  const int next = channels / 3;
  const auto pixel = [&](i64 i) {
    return from_levels([&](int c) { return levels[i * channels + c * next]; });
  };
  for_each(canvas.count(), pixel, [&](int i, u32 made) { canvas.pixels[i] = made; });
}

__device__ inline void apply(Canvas& canvas, const Step& step) {
  __shared__ u8 table[ALL_LEVELS];
  __shared__ Histogram histogram;
  const double* const v = step.values;
  switch (step.kind) {
    case WARP:
      return warp(canvas, {v[0], v[1], v[2], v[3], v[4], v[5]}, v[6], v[7]);
    case BRIGHTNESS:
      return brightness(canvas, table, v[0]);
    case CONTRAST:
      return contrast(canvas, table, v[0]);
    case SATURATION:
      return saturation(canvas, v[0]);
    case HUE:
      return hue(canvas, v[0]);
    case SHARPNESS:
      return sharpness(canvas, v[0]);
    case BOX_BLUR:
      return box_blur(canvas, v[0]);
    case KERNEL_BLUR:
      return kernel_blur(canvas, v[0], v[1]);
    case SOLARIZE:
      return solarize(canvas, table, v[0]);
    case SOLARIZE_ADD:
      return solarize_add(canvas, table, v[0]);
    case POSTERIZE:
      return posterize(canvas, v[0]);
    case AUTOCONTRAST:
      return autocontrast(canvas, table, histogram);
    case EQUALIZE:
      return equalize(canvas, table, histogram);
  }
}

// What the output is made of, as bit patterns, and its layout.
struct Form {
  const u32 *normalised, *noise;
  int channels;
  bool channels_last;
};

// An image's place in its column.
template <typename Value>
struct Output {
  Value* values;
  int channels;
  bool channels_last;

  // `bits` gives the value of each channel.
  template <typename Bits>
  __device__ void put(const Canvas& canvas, i64 i, Bits bits) const {
    Value* const first = values + (channels_last ? i * channels : i);
    const i64 step = channels_last ? 1 : canvas.count();
    first[0] = bits(0);
    if (channels == 1) return;
    first[step] = bits(1);
    first[2 * step] = bits(2);
  }
};

template <typename Value>
__device__ inline void erase(const Canvas& canvas, const Output<Value>& output, const double* box,
                             const u32* noise) {
  const int left = box[0], top = box[1], width = box[2], count = width * (int)box[3];
  const u32 plain[] = {(u32)box[4], (u32)box[5], (u32)box[6]};
  const u64 seed = box[7];
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    output.put(canvas, (top + i / width) * canvas.width + left + i % width, [&](int c) {
      return seed ? noise[split_mix(seed, (i64)c * count + i) >> (64 - NOISE_BITS)] : plain[c];
    });
  }
  __syncthreads();
}

// Normalises, and then takes the steps that are left, which all erase.
template <typename Value>
__device__ inline void finish(const Canvas& canvas, Value* place, Form form, const Step* step) {
  const Output<Value> output{place, form.channels, form.channels_last};
  canvas.read([&](int i, u32 pixel) {
    output.put(canvas, i, [&](int c) { return form.normalised[c * LEVELS + level(pixel, c)]; });
  });
  for (; step->kind == ERASE; step++) erase(canvas, output, step->values, form.noise);
}

}  // namespace augment

// Each block has two images of `most_pixels` in `work`, and takes images until none is left.
extern "C" __global__ void __launch_bounds__(augment::MAX_THREADS)
    run_steps(i64 count, i64 views, const i64* sizes, i64 size_step, const augment::Step* drawn,
              i64 room, u32* taken, u8* const* images, u32* work, i64 most_pixels,
              const u32* values, i64 value_size, i64 channels, i64 channels_last) {
  using augment::LEVELS;
  __shared__ u32 normalised[augment::ALL_LEVELS], next_image;
  for (int i = threadIdx.x; i < channels * LEVELS; i += blockDim.x) normalised[i] = values[i];
  const u32* const noise = values + channels * LEVELS;
  u32* const own = work + 2 * most_pixels * blockIdx.x;
  for (;;) {
    if (threadIdx.x == 0) next_image = atomicAdd(taken, 1u);
    __syncthreads();
    const u32 image = next_image;
    if (image >= count) return;
    const i64* const size = sizes + image / views * size_step;
    augment::Canvas canvas{own, own + most_pixels, (int)size[0], (int)size[1]};
    u8* const place =
        images[image / views] + image % views * canvas.count() * channels * value_size;
    augment::load(canvas, place, channels);
    const augment::Step* step = drawn + image * room;
    for (; step->kind != augment::END && step->kind != augment::ERASE; step++) {
      augment::apply(canvas, *step);
    }
    const augment::Form form{normalised, noise, (int)channels, channels_last != 0};
    if (value_size == 1) augment::finish(canvas, place, form, step);
    if (value_size == 2) augment::finish(canvas, (u16*)place, form, step);
    if (value_size == 4) augment::finish(canvas, (u32*)place, form, step);
  }
}
