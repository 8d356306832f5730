// Samples to RGB pixels, with libjpeg's triangle upsampling of chroma and its fixed-point colours.
#include "records.cuh"

// One component's samples, by their position in the whole image.
struct Plane {
  const u8* first_block;  // in the first MCU kept
  int across, down;       // blocks in an MCU: 1 or 2
  int mcu_left, mcu_top, mcus_across, blocks_per_mcu;

  __device__ int at(int x, int y) const {
    const int column = x >> 3, row = y >> 3;
    const int mcu =
        ((row >> (down - 1)) - mcu_top) * mcus_across + (column >> (across - 1)) - mcu_left;
    const int block = mcu * blocks_per_mcu + (row & (down - 1)) * across + (column & (across - 1));
    return first_block[(i64)block * BLOCK_BYTES + (y & 7) * BLOCK_SIDE + (x & 7)];
  }
};

struct Upsampler {
  int halved_x, halved_y;  // 1 along an axis where chroma has half the resolution
  int last_x, last_y;      // chroma's last samples inside the image

  __device__ int at(const Plane& plane, int x, int y) const {
    const int near_x = x >> halved_x, near_y = y >> halved_y, near = plane.at(near_x, near_y);
    // libjpeg repeats samples, along both axes, in a halved row of one or two.
    if (halved_x ? last_x < 2 : !halved_y) return near;
    const int far_x = clamp(near_x + 2 * (x & 1) - 1, 0, last_x);
    const int far_y = clamp(near_y + 2 * (y & 1) - 1, 0, last_y);
    if (!halved_y) return (3 * near + plane.at(far_x, near_y) + 1 + (x & 1)) >> 2;
    const int near_column = 3 * near + plane.at(near_x, far_y);
    if (!halved_x) return (near_column + 1 + (y & 1)) >> 2;
    const int far_column = 3 * plane.at(far_x, near_y) + plane.at(far_x, far_y);
    return (3 * near_column + far_column + 8 - (x & 1)) >> 4;
  }
};

__device__ inline u32 to_rgb(int luma, int blue, int red) {
  constexpr int BITS = 16, HALF = 1 << (BITS - 1);
  return pack_rgb(luma + ((91881 * red + HALF) >> BITS),
                  luma + ((HALF - 22554 * blue - 46802 * red) >> BITS),
                  luma + ((116130 * blue + HALF) >> BITS));
}

// Pillow's mode "L". It starts from the rounded and clipped colours, so it is not the file's luma.
__device__ inline u32 to_grey(u32 rgb) {
  return (19595 * (rgb & 255) + 38470 * (rgb >> 8 & 255) + 7471 * (rgb >> 16) + (1 << 15)) >> 16;
}

// With one channel, the pixels' first byte is grey.
extern "C" __global__ void colour(const Job* jobs, const Header* headers, i64 channels) {
  const Job& job = jobs[blockIdx.x];
  const Header& header = headers[job.image];
  const Component full = header.component[0], chroma = header.component[1];
  const auto plane = [&](int first_slot, Component component) {
    return Plane{(const u8*)job.blocks + first_slot * BLOCK_BYTES,
                 component.across,
                 component.down,
                 job.x.mcu_start,
                 job.y.mcu_start,
                 job.x.mcu_count,
                 header.blocks_per_mcu};
  };
  const Plane luma = plane(0, full), blue = plane(full.across * full.down, chroma),
              red = plane(header.blocks_per_mcu - chroma.across * chroma.down, chroma);
  const int halved_x = full.across > chroma.across, halved_y = full.down > chroma.down;
  const Upsampler upsampler{halved_x, halved_y, (header.width - 1) >> halved_x,
                            (header.height - 1) >> halved_y};
  const bool grey = header.components == 1;
  const int left = job.x.pixel_start, top = job.y.pixel_start, width = job.x.pixel_count;
  const int count = width * job.y.pixel_count;
  u32* const out = job.decoded;

  for (int i = first_item(); i < count; i += item_step()) {
    const int x = left + i % width, y = top + i / width;
    const u32 rgb =
        grey ? to_rgb(luma.at(x, y), 0, 0)
             : to_rgb(luma.at(x, y), upsampler.at(blue, x, y) - 128, upsampler.at(red, x, y) - 128);
    out[i] = channels == 1 ? to_grey(rgb) : rgb;
  }
}
