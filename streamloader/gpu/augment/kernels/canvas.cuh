// An image that one thread block works on. Every thread of the block makes each call.
#pragma once
#include "records.cuh"

namespace augment {

constexpr int IN_FLIGHT = 4;  // pixels that a thread works out before it stores any

// A pixel is red, green and blue from its lowest byte up. A grey image has three equal channels.
__device__ inline int level(u32 pixel, int channel) { return pixel >> 8 * channel & 255; }

template <typename Level>
__device__ inline u32 from_levels(Level of_channel) {
  return of_channel(0) | of_channel(1) << 8 | of_channel(2) << 16;
}

__device__ inline int clamped(int value, int most) { return min(max(value, 0), most); }

// Calls `use(i, make(i))` for this thread's share of `count` items, and waits for the block.
template <typename Make, typename Use>
__device__ inline void for_each(int count, Make make, Use use) {
  const int threads = blockDim.x;
  for (int first = threadIdx.x; first < count; first += IN_FLIGHT * threads) {
    u32 made[IN_FLIGHT];
#pragma unroll
    for (int n = 0; n < IN_FLIGHT; n++) {
      const int i = first + n * threads;
      made[n] = make(i < count ? i : first);
    }
#pragma unroll
    for (int n = 0; n < IN_FLIGHT; n++) {
      if (first + n * threads < count) use(first + n * threads, made[n]);
    }
  }
  __syncthreads();
}

struct Canvas {
  u32 *pixels, *spare;
  int width, height;

  __device__ int count() const { return width * height; }

  __device__ u32 at(int x, int y) const { return pixels[y * width + x]; }

  template <typename Use>
  __device__ void read(Use use) const {
    for_each(count(), [&](int i) { return pixels[i]; }, use);
  }

  // Replaces each pixel by a function of it.
  template <typename Change>
  __device__ void recolour(Change change) {
    read([&](int i, u32 pixel) { pixels[i] = change(pixel); });
  }

  // Replaces each pixel by a function of its x and y, which may read any pixel.
  template <typename Make>
  __device__ void redraw(Make make) {
    const auto of_item = [&](u32 i) { return make(i % (u32)width, i / (u32)width); };
    for_each(count(), of_item, [&](int i, u32 pixel) { spare[i] = pixel; });
    swap();
  }

  __device__ void swap() {
    u32* const drawn = spare;
    spare = pixels;
    pixels = drawn;
  }
};

// Pillow's blend, which its four enhancements share. The product and the sum are rounded apart.
__device__ inline int enhanced(int plain, int level, float factor) {
  return fminf(fmaxf(plain + factor * (level - plain), 0.0f), 255.0f);
}

}  // namespace augment
