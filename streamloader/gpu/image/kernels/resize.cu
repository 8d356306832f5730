// Resizes across, then down, rounding to 8 bits after each as Pillow does. The second pass also
// flips, and maps each level to the output's type through a table that the CPU path shares.
#include "../../jpeg/kernels/strip.cuh"
#include "taps.cuh"
#include "views.cuh"

struct Blend {
  int r = 1 << (WEIGHT_BITS - 1), g = r, b = r;

  __device__ void add(int weight, u32 rgb) {
    r += weight * (int)(rgb & 255);
    g += weight * (int)(rgb >> 8 & 255);
    b += weight * (int)(rgb >> 16);
  }

  __device__ u32 rgb() const {
    return pack_rgb(r >> WEIGHT_BITS, g >> WEIGHT_BITS, b >> WEIGHT_BITS);
  }
};

template <bool TO_GREY>
__device__ void narrow(const Job& job, const View& view) {
  const int in_width = job.width, width = view.x.window_length;
  const Taps taps{job.x_taps + view.x_taps, width};
  const u32* const in =
      job.decoded + (view.y.pixel_start - job.top) * in_width + view.x.pixel_start - job.left;
  u32* const out = job.narrowed + view.narrowed;
  for (Strip strip(width, view.y.pixel_count); strip.is_inside(); strip.move_on()) {
    const int first = taps.first(strip.x), count = taps.count(strip.x);
    const u32* lines[STRIP_ROWS];
    Blend blends[STRIP_ROWS];
#pragma unroll
    for (int i = 0; i < STRIP_ROWS; i++) {
      lines[i] = in + min(strip.top + i, strip.bottom - 1) * in_width + first;
    }
    for (int tap = 0; tap < count; tap++) {
      const int weight = taps.weight(strip.x, tap);
#pragma unroll
      for (int i = 0; i < STRIP_ROWS; i++) {
        blends[i].add(weight, TO_GREY ? to_grey(lines[i][tap]) : lines[i][tap]);
      }
    }
#pragma unroll
    for (int i = 0; i < STRIP_ROWS; i++) {
      if (strip.top + i < strip.bottom) out[(strip.top + i) * width + strip.x] = blends[i].rgb();
    }
  }
}

// `decoded_channels` are more than the field's where another field needs the colours.
extern "C" __global__ void resize_across(const Job* jobs, const View* views, i64 images,
                                         const Framing* framing, i64 decoded_channels) {
  const Task task(jobs, views, images, *framing);
  if (framing->channels < decoded_channels) return narrow<true>(task.job, task.view);
  narrow<false>(task.job, task.view);
}

template <typename Value>
__device__ void finish(const Task& task, const Framing& framing, void* output) {
  const View& view = task.view;
  const int width = view.x.window_length, height = view.y.window_length;
  const int channels = framing.channels, window_start = view.x.window_start;
  const Taps taps{task.job.y_taps + view.y_taps, height};
  const i64 pixel_step = framing.channels_last ? channels : 1;
  const i64 channel_step = framing.channels_last ? 1 : width * height;
  const bool flip = view.flip;
  const u32 fill = framing.fill, resized = view.x.resized;
  const u32* const in = task.job.narrowed + view.narrowed;
  const Value* const levels = (const Value*)framing.levels;
  Value* const image = (Value*)output + task.number * framing.spacing * channels * width * height;
  for (Strip strip(width, height); strip.is_inside(); strip.move_on()) {
    const int x = flip ? width - 1 - strip.x : strip.x;
    const bool overhangs = (u32)(window_start + x) >= resized;
    Value* out = image + (strip.top * width + strip.x) * pixel_step;
    for (int y = strip.top; y < strip.bottom; y++, out += width * pixel_step) {
      const u32* pixel = in + x + taps.first(y) * width;
      const int count = taps.count(y);
      Blend blend;
      for (int tap = 0; tap < count; tap++, pixel += width) blend.add(taps.weight(y, tap), *pixel);
      const u32 rgb = overhangs || !count ? fill : blend.rgb();
      out[0] = levels[rgb & 255];
      if (channels == 1) continue;
      out[channel_step] = levels[256 + (rgb >> 8 & 255)];
      out[2 * channel_step] = levels[2 * 256 + (rgb >> 16)];
    }
  }
}

// `outputs` has an address for each image, where the field's views of it lie end to end.
extern "C" __global__ void resize_down(const Job* jobs, const View* views, i64 images,
                                       const Framing* framing, void* const* outputs) {
  const Task task(jobs, views, images, *framing);
  void* const output = outputs[task.job.image];
  if (framing->value_size == 1) return finish<u8>(task, *framing, output);
  if (framing->value_size == 2) return finish<u16>(task, *framing, output);
  finish<u32>(task, *framing, output);
}
