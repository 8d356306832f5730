// The steps that change each pixel by itself, in Pillow's arithmetic.
#pragma once
#include "canvas.cuh"

namespace augment {

constexpr int LEVELS = 256, ALL_LEVELS = 3 * LEVELS;

__device__ inline int grey(u32 pixel) {
  return (19595 * level(pixel, 0) + 38470 * level(pixel, 1) + 7471 * level(pixel, 2) + 32768) >> 16;
}

// Replaces each level by `entry(channel, level)`. `table` is shared, and has ALL_LEVELS entries.
template <typename Entry>
__device__ inline void look_up(Canvas& canvas, u8* table, Entry entry) {
  for (int i = threadIdx.x; i < ALL_LEVELS; i += blockDim.x) {
    table[i] = entry(i / LEVELS, i % LEVELS);
  }
  __syncthreads();
  canvas.recolour([&](u32 pixel) {
    return from_levels([&](int c) { return table[c * LEVELS + level(pixel, c)]; });
  });
}

__device__ inline void brightness(Canvas& canvas, u8* table, float factor) {
  look_up(canvas, table, [&](int, int x) { return enhanced(0, x, factor); });
}

__device__ inline void contrast(Canvas& canvas, u8* table, float factor) {
  // In halves, since only atomic sums of 32 bits are quick in shared memory.
  __shared__ u32 low, high;
  if (threadIdx.x == 0) low = high = 0;
  u32 sum = 0;
  canvas.read([&](int, u32 pixel) { sum += grey(pixel); });
  atomicAdd(&low, sum & 0xFFFF);
  atomicAdd(&high, sum >> 16);
  __syncthreads();
  const int mean = (low + 65536.0 * high) / canvas.count() + 0.5;
  look_up(canvas, table, [&](int, int x) { return enhanced(mean, x, factor); });
}

__device__ inline void saturation(Canvas& canvas, float factor) {
  canvas.recolour([&](u32 pixel) {
    const int plain = grey(pixel);
    return from_levels([&](int c) { return enhanced(plain, level(pixel, c), factor); });
  });
}

// Goes to Pillow's HSV and back, which moves a pixel even where `shift` is 0.
__device__ inline void hue(Canvas& canvas, int shift) {
  canvas.recolour([&](u32 pixel) -> u32 {
    const int r = level(pixel, 0), g = level(pixel, 1), b = level(pixel, 2);
    const u32 v = max(r, max(g, b)), spread = v - min(r, min(g, b));
    if (!spread) return pixel;
    const bool is_red = r == v, is_green = g == v;
    const float ahead = (float)(v - (is_red ? b : is_green ? r : g)) / spread;
    const float behind = (float)(v - (is_red ? g : is_green ? b : r)) / spread;
    const float sixths = is_red ? ahead - behind : (float)((is_green ? 2.0 : 4.0) + ahead - behind);
    const double turns = sixths / 6.0 + 1.0;
    const float turn = turns < 1.0 ? turns : turns - 1.0;
    const u32 h = ((int)(turn * 255.0) + shift) & 255, s = 255 * spread / v;

    const u32 sector = 6 * h / 255, into = 6 * h - 255 * sector;
    const u32 low = (v * (255 - s) + 127) / 255;
    const u32 middle = (v * (65025 - s * (sector & 1 ? into : 255 - into)) + 32512) / 65025;
    // Every two sectors, the channels move on by one.
    const u32 first = sector & 1 ? middle | v << 8 | low << 16 : v | middle << 8 | low << 16;
    const u32 bits = sector / 2 % 3 * 8;
    return (first << bits | first >> (24 - bits)) & 0xFFFFFF;
  });
}

__device__ inline void solarize(Canvas& canvas, u8* table, double threshold) {
  look_up(canvas, table, [&](int, int x) { return x < threshold ? x : 255 - x; });
}

__device__ inline void solarize_add(Canvas& canvas, u8* table, int added) {
  look_up(canvas, table, [&](int, int x) { return x < 128 ? min(x + added, 255) : x; });
}

__device__ inline void posterize(Canvas& canvas, int bits) {
  const u32 kept = (0xFF00 >> bits & 255) * 0x010101;
  canvas.recolour([&](u32 pixel) { return pixel & kept; });
}

// It lies in shared memory.
struct Histogram {
  u32 below[3][LEVELS];  // the pixels under each level
  int lowest[3], highest[3];

  __device__ void measure(const Canvas& canvas) {
    for (int i = threadIdx.x; i < ALL_LEVELS; i += blockDim.x) below[i / LEVELS][i % LEVELS] = 0;
    __syncthreads();
    canvas.read([&](int, u32 pixel) {
      for (int c = 0; c < 3; c++) atomicAdd(&below[c][level(pixel, c)], 1u);
    });
    if (const int c = threadIdx.x; c < 3) {
      u32 sum = 0;
      int low = 0, high = 0;
      for (int x = 0; x < LEVELS; x++) {
        const u32 here = below[c][x];
        if (!sum) low = x;
        if (here) high = x;
        below[c][x] = sum;
        sum += here;
      }
      lowest[c] = low;
      highest[c] = high;
    }
    __syncthreads();
  }
};

__device__ inline void autocontrast(Canvas& canvas, u8* table, Histogram& histogram) {
  histogram.measure(canvas);
  look_up(canvas, table, [&](int c, int x) {
    const int low = histogram.lowest[c], high = histogram.highest[c];
    if (low == high) return x;
    const double scale = 255.0 / (high - low);
    return clamped(x * scale + -low * scale, 255);
  });
}

__device__ inline void equalize(Canvas& canvas, u8* table, Histogram& histogram) {
  histogram.measure(canvas);
  look_up(canvas, table, [&](int c, int x) -> u32 {
    const u32 step = histogram.below[c][histogram.highest[c]] / 255;
    return step ? min((step / 2 + histogram.below[c][x]) / step, 255u) : x;
  });
}

}  // namespace augment
