// Resizes across, then down, rounding to 8 bits after each as Pillow does. The second pass also
// flips, and maps each level to the output's type through a table that the CPU path shares.
#include "../../jpeg/kernels/records.cuh"
#include "../../jpeg/kernels/strip.cuh"
#include "taps.cuh"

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

extern "C" __global__ void resize_across(const Job* jobs) {
  const Job& job = jobs[blockIdx.x];
  const int in_width = job.x.pixel_count, width = job.x.window_length;
  const Taps taps{job.x_taps, width};
  const u32* const in = job.decoded;
  u32* const out = job.narrowed;
  for (Strip strip(width, job.y.pixel_count); strip.is_inside(); strip.move_on()) {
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
      for (int i = 0; i < STRIP_ROWS; i++) blends[i].add(weight, lines[i][tap]);
    }
#pragma unroll
    for (int i = 0; i < STRIP_ROWS; i++) {
      if (strip.top + i < strip.bottom) out[(strip.top + i) * width + strip.x] = blends[i].rgb();
    }
  }
}

template <typename Value>
__device__ void finish(const Job& job, const Value* levels, int channels, bool channels_last) {
  const int width = job.x.window_length, height = job.y.window_length;
  const Taps taps{job.y_taps, height};
  const i64 pixel_step = channels_last ? channels : 1;
  const i64 channel_step = channels_last ? 1 : width * height;
  const bool flip = job.flip;
  const u32* const in = job.narrowed;
  for (Strip strip(width, height); strip.is_inside(); strip.move_on()) {
    const u32* const column = in + (flip ? width - 1 - strip.x : strip.x);
    Value* out = (Value*)job.output + (strip.top * width + strip.x) * pixel_step;
    for (int y = strip.top; y < strip.bottom; y++, out += width * pixel_step) {
      const u32* pixel = column + taps.first(y) * width;
      const int count = taps.count(y);
      Blend blend;
      for (int tap = 0; tap < count; tap++, pixel += width) blend.add(taps.weight(y, tap), *pixel);
      const u32 rgb = blend.rgb();
      out[0] = levels[rgb & 255];
      if (channels == 1) continue;
      out[channel_step] = levels[256 + (rgb >> 8 & 255)];
      out[2 * channel_step] = levels[2 * 256 + (rgb >> 16)];
    }
  }
}

// `levels` holds 256 values of `value_size` bytes for each channel.
extern "C" __global__ void resize_down(const Job* jobs, const void* levels, i64 value_size,
                                       i64 channels, i64 channels_last) {
  const Job& job = jobs[blockIdx.x];
  if (value_size == 1) finish(job, (const u8*)levels, channels, channels_last);
  if (value_size == 2) finish(job, (const u16*)levels, channels, channels_last);
  if (value_size == 4) finish(job, (const u32*)levels, channels, channels_last);
}
