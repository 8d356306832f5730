// Resizes across, then down, rounding to 8 bits after each as Pillow does. The second pass also
// flips, and maps each level to the output's type through a table that the CPU path shares.
#include "records.cuh"
#include "taps.cuh"

__device__ inline u32 blend(const u32* line, int step, const Taps& taps, int output) {
  const u32* pixel = line + (i64)taps.first(output) * step;
  const int count = taps.count(output);
  int r = 1 << (WEIGHT_BITS - 1), g = r, b = r;
  for (int tap = 0; tap < count; tap++, pixel += step) {
    const int weight = taps.weight(output, tap), rgb = *pixel;
    r += weight * (rgb & 255);
    g += weight * (rgb >> 8 & 255);
    b += weight * (rgb >> 16);
  }
  return pack_rgb(r >> WEIGHT_BITS, g >> WEIGHT_BITS, b >> WEIGHT_BITS);
}

extern "C" __global__ void resize_across(const Job* jobs) {
  const Job& job = jobs[blockIdx.x];
  const int in_width = job.x.pixel_count, width = job.x.window_length;
  const int count = width * job.y.pixel_count;
  const Taps taps{job.x_taps, width};
  const u32* const in = job.decoded;
  u32* const out = job.narrowed;
  for (int i = first_item(); i < count; i += item_step()) {
    out[i] = blend(in + i / width * in_width, 1, taps, i % width);
  }
}

template <typename Value>
__device__ void finish(const Job& job, const Value* levels, int channels, bool channels_last) {
  const int width = job.x.window_length, count = width * job.y.window_length;
  const Taps taps{job.y_taps, job.y.window_length};
  const i64 pixel_step = channels_last ? channels : 1, channel_step = channels_last ? 1 : count;
  const bool flip = job.flip;
  const u32* const in = job.narrowed;
  Value* const out = (Value*)job.output;
  for (int i = first_item(); i < count; i += item_step()) {
    const int x = flip ? width - 1 - i % width : i % width;
    const u32 rgb = blend(in + x, width, taps, i / width);
    for (int c = 0; c < channels; c++) {
      out[i * pixel_step + c * channel_step] = levels[c * 256 + (rgb >> 8 * c & 255)];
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
