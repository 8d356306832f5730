// Samples to RGB pixels, with libwebp's triangle upsampling of chroma and its fixed-point colours.
#include "../../decode/kernels/strip.cuh"
#include "../../decode/kernels/turn.cuh"
#include "macroblock.cuh"

namespace vp8 {

__device__ inline int upsampled(const Samples& chroma, const Header& header, int x, int y) {
  const auto next_nearest = [](int at, int size) {
    return clamp(at / 2 + (at & 1 ? 1 : -1), 0, (size - 1) / 2);
  };
  const int far_x = next_nearest(x, header.width), far_y = next_nearest(y, header.height);
  const int near_row = 3 * chroma.at(x / 2, y / 2) + chroma.at(far_x, y / 2);
  const int far_row = 3 * chroma.at(x / 2, far_y) + chroma.at(far_x, far_y);
  return (3 * near_row + far_row + 8) >> 4;
}

// BT.601, from video's range of levels.
__device__ inline u32 rgb_of(int luma, int blue, int red) {
  const int grey = luma * 19077 >> 8;
  return pack_rgb((grey + (red * 26149 >> 8) - 14234) >> 6,
                  (grey - (blue * 6419 >> 8) - (red * 13320 >> 8) + 8708) >> 6,
                  (grey + (blue * 33050 >> 8) - 17685) >> 6);
}

}  // namespace vp8

// With one channel, the pixels' first byte is grey.
extern "C" __global__ void webp_colour(const Job* jobs, const Header* headers, i64 channels) {
  const Job& job = jobs[blockIdx.x];
  const Header& header = headers[job.image];
  const vp8::Samples luma(job, header, 0), blue(job, header, 1), red(job, header, 2);
  const Turn turn(job, header.orientation);
  u32* const out = job.decoded + turn.first;

  for (Strip strip(job.columns.pixel_count, job.rows.pixel_count); strip.is_inside();
       strip.move_on()) {
    for (int row = strip.top; row < strip.bottom; row++) {
      const int x = job.columns.pixel_start + strip.x, y = job.rows.pixel_start + row;
      const u32 rgb = vp8::rgb_of(luma.at(x, y), vp8::upsampled(blue, header, x, y),
                                  vp8::upsampled(red, header, x, y));
      out[row * turn.row_step + strip.x * turn.column_step] = channels == 1 ? to_grey(rgb) : rgb;
    }
  }
}
