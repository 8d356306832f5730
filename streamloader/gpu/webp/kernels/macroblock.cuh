// A lossy WebP is one key frame of VP8. This is its working memory: macroblocks, and then samples.
#pragma once
#include "../../decode/kernels/records.cuh"

namespace vp8 {

constexpr int LUMA_SIDE = 16, CHROMA_SIDE = 8;  // of a macroblock
constexpr int SIDE = 4, AREA = SIDE * SIDE;     // of a block

// A macroblock's blocks: luma, blue, red, and the one that may hold the DCs of luma.
constexpr int FIRST_BLUE = 16, FIRST_RED = 20, DC_BLOCK = 24;

// How samples are predicted. A whole macroblock has only the first four.
enum Mode : u8 {
  FLAT,
  TRUE_MOTION,
  VERTICAL,
  HORIZONTAL,
  DOWN_RIGHT,
  VERTICAL_RIGHT,
  DOWN_LEFT,
  VERTICAL_LEFT,
  HORIZONTAL_DOWN,
  HORIZONTAL_UP,
};
constexpr int MODES = HORIZONTAL_UP + 1;

// What levels are multiplied by.
struct Steps {
  u16 dc, ac;
};

struct Quantiser {
  Steps luma, chroma, dc_block;
};

// The loop filter's limits. It leaves a macroblock alone if `edge` is 0.
struct Smoothing {
  u8 edge, interior, variance;
  bool is_simple;
};

// It starts as zeros, which are harmless if its stream fails before it.
struct alignas(Bytes16) Macroblock {
  short blocks[DC_BLOCK + 1][AREA];  // levels, which give way to residuals
  Mode modes[FIRST_BLUE], chroma_mode;
  bool is_split;  // whether each block of luma is predicted by itself
  bool has_inner_edges;
  Quantiser quantiser;
  Smoothing smoothing;
  u32 coded_below;  // see `Coded`
};

__device__ inline int count_macroblocks(const Header& header) {
  return header.mcus_across * header.mcus_down;
}

// The samples of luma, blue or red, out to whole macroblocks.
struct Samples {
  u8* data;
  int side, width;

  __device__ Samples(const Job& job, const Header& header, int plane) {
    side = plane ? CHROMA_SIDE : LUMA_SIDE;
    width = side * header.mcus_across;
    const int blocks_before = plane == 0 ? 0 : plane == 1 ? FIRST_BLUE : FIRST_RED;
    data = job.scanlines + count_macroblocks(header) * blocks_before * AREA;
  }

  __device__ u8& at(int x, int y) const { return data[y * width + x]; }

  // What prediction sees, also above, to the left and to the right of the plane.
  __device__ int around(int x, int y) const {
    return y < 0 ? 127 : x < 0 ? 129 : at(min(x, width - 1), y);
  }
};

}  // namespace vp8

// False if a region would be too large.
__device__ inline bool plan_webp(Job& job, const Header& header, File file) {
  const i64 count = vp8::count_macroblocks(header);
  // The stream is read where it lies, but jobs are put in order by the size of `words`.
  return ask_for(job.words, file.size) && ask_for(job.blocks, count * sizeof(vp8::Macroblock)) &&
         ask_for(job.scanlines, count * vp8::DC_BLOCK * vp8::AREA);
}
