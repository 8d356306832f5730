// The steps that mix neighbouring pixels.
#pragma once
#include "canvas.cuh"

namespace augment {

constexpr int BOX_PASSES = 3;

// Of up to 257 pixels, with red and blue in the halves of one word.
struct Sum {
  u32 red_and_blue = 0, green = 0;

  __device__ void add(u32 pixel) {
    red_and_blue += pixel & 0xFF00FF;
    green += pixel & 0xFF00;
  }

  __device__ u32 of(int channel) const {
    return channel == 0 ? red_and_blue & 0xFFFF : channel == 1 ? green >> 8 : red_and_blue >> 16;
  }
};

__device__ inline void sharpness(Canvas& canvas, float factor) {
  canvas.redraw([&](int x, int y) {
    const u32 pixel = canvas.at(x, y);
    if (!x || !y || x == canvas.width - 1 || y == canvas.height - 1) return pixel;
    Sum sum;
#pragma unroll
    for (int i = 0; i < 9; i++) sum.add(canvas.at(x + i % 3 - 1, y + i / 3 - 1));
    return from_levels([&](int c) {
      const int own = level(pixel, c);
      return enhanced((sum.of(c) + 4 * own + 6) / 13, own, factor);
    });
  });
}

// A row or a column.
struct Line {
  const u32* pixels;
  int step, last, place;

  __device__ Line(const Canvas& canvas, int x, int y, bool is_column)
      : pixels(canvas.pixels + (is_column ? x : y * canvas.width)),
        step(is_column ? canvas.width : 1),
        last((is_column ? canvas.height : canvas.width) - 1),
        place(is_column ? y : x) {}

  // The pixel at a distance, with the ends repeated.
  __device__ u32 repeated(int by) const { return pixels[clamped(place + by, last) * step]; }

  // The same with the line mirrored about its ends.
  __device__ u32 mirrored(int by) const {
    int at = place + by;
    while (last && (u32)at > (u32)last) at = at < 0 ? -at : 2 * last - at;
    return pixels[min(max(at, 0), last) * step];
  }
};

// One pass of a box whose radius is `whole` pixels and a part of the next.
template <typename Whole>
__device__ inline void box_pass(Canvas& canvas, bool is_down, Whole whole, u32 weight) {
  const u32 edge_weight = ((1 << 24) - (2 * whole() + 1) * weight) / 2;
  canvas.redraw([&](int x, int y) {
    const Line line(canvas, x, y, is_down);
    Sum inner, edges;
    for (int by = -whole(); by <= whole(); by++) inner.add(line.repeated(by));
    edges.add(line.repeated(-whole() - 1));
    edges.add(line.repeated(whole() + 1));
    return from_levels([&](int c) {
      return (weight * inner.of(c) + edge_weight * edges.of(c) + (1 << 23)) >> 24;
    });
  });
}

// Pillow's Gaussian blur.
__device__ inline void box_blur(Canvas& canvas, float sigma) {
  const float variance = sigma * sigma / BOX_PASSES, length = sqrt(12.0 * variance + 1.0);
  const float l = floor((length - 1.0) / 2.0);
  const float radius =
      l + (2 * l + 1) * (l * (l + 1) - 3 * variance) / (6 * (variance - (l + 1) * (l + 1)));
  const int whole = radius;
  const u32 weight = (1 << 24) / (radius * 2 + 1);
  for (int pass = 0; pass < 2 * BOX_PASSES; pass++) {
    const bool is_down = pass >= BOX_PASSES;
    // The usual radii are constants, so that their loops are unrolled.
    if (whole == 0) {
      box_pass(canvas, is_down, [] { return 0; }, weight);
    } else if (whole == 1) {
      box_pass(canvas, is_down, [] { return 1; }, weight);
    } else {
      box_pass(canvas, is_down, [=] { return whole; }, weight);
    }
  }
}

// torchvision's Gaussian blur, with weights of 16 bits, and 8 bits between the two passes.
__device__ inline void kernel_blur(Canvas& canvas, double sigma, int size) {
  __shared__ double bell[MAX_KERNEL_SIZE / 2 + 1];
  __shared__ int weights[MAX_KERNEL_SIZE / 2 + 1];
  const int reach = size / 2, own = threadIdx.x;
  if (own <= reach) bell[own] = exp(-0.5 * (own / sigma) * (own / sigma));
  __syncthreads();
  if (own == 0) {
    double total = 1;
    for (int by = 1; by <= reach; by++) total += 2 * bell[by];
    int rest = 1 << 16;
    for (int by = 1; by <= reach; by++) rest -= 2 * (weights[by] = rint(bell[by] / total * 65536));
    weights[0] = rest;
  }
  __syncthreads();
  for (int is_down = 0; is_down < 2; is_down++) {
    canvas.redraw([&](int x, int y) {
      const Line line(canvas, x, y, is_down);
      int sums[3];
      for (int c = 0; c < 3; c++) sums[c] = (1 << 15) + weights[0] * level(canvas.at(x, y), c);
      for (int by = 1; by <= reach; by++) {
        Sum pair;
        pair.add(line.mirrored(-by));
        pair.add(line.mirrored(by));
        for (int c = 0; c < 3; c++) sums[c] += weights[by] * (int)pair.of(c);
      }
      return from_levels([&](int c) { return sums[c] >> 16; });
    });
  }
}

}  // namespace augment
