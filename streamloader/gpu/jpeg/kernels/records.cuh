// The records that the host and the kernels exchange. ../records.py mirrors them.
#pragma once
#include "../../device/types.cuh"

// A block that works on one image's compressed stream together has whole warps, up to so many.
constexpr int MAX_STREAM_THREADS = 1024;
constexpr int MAX_COMPONENTS = 3;
constexpr int MAX_BLOCKS_PER_MCU = 10;
constexpr int BLOCK_SIDE = 8;
constexpr int BLOCK_VALUES = BLOCK_SIDE * BLOCK_SIDE;
constexpr int BLOCK_BYTES = BLOCK_VALUES * sizeof(short);
// Zero bytes after the unstuffed stream, for the decoder's look-ahead.
constexpr int STREAM_PADDING = 16;

// Anything but OK sends the image to Pillow.
enum Status : int { OK, NOT_JPEG, UNSUPPORTED, BAD_HEADER, BAD_MARKER, BAD_CODE, OUT_OF_RANGE };

// EXIF's orientations, 1 to 8. Stored pixels become upright by mirroring, and then transposing.
constexpr int UPRIGHT = 1, LAST_ORIENTATION = 8;
__device__ inline bool mirrors_columns(int orientation) {
  return orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
}
__device__ inline bool mirrors_rows(int orientation) {
  return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}
__device__ inline bool transposes(int orientation) { return orientation >= 5; }

// An encoded file. It can be read out to the 16-byte boundaries around it.
struct File {
  u8* device;
  i64 size;
};

// Table positions are offsets into the file, checked by read_header.
struct Component {
  int id;
  int across, down;  // blocks in one MCU
  int quant, quant_is_wide;
  int dc_table, ac_table;  // unless the image is progressive
};

struct Header {
  int status;
  int width, height;  // as stored
  int upright_width, upright_height;
  int orientation;
  int mcu_width, mcu_height;  // in pixels
  int mcus_across, mcus_down;
  int blocks_per_mcu;
  int mcus_per_interval, intervals;  // one interval if there are no restart markers
  int scan;                          // offset of the first compressed stream
  int is_progressive;
  int components;
  Component component[MAX_COMPONENTS];
};

// Along one axis of the stored image: the pixels to decode, and the MCUs that they depend on.
struct Stretch {
  int pixel_start, pixel_count;
  int mcu_start, mcu_count;
};

// The part of one image that its views need, and the memory to decode and resize it in.
struct Job {
  Stretch columns, rows;
  int left, top, width;  // of the same pixels in the upright image
  int image;             // index of its File and Header
  u32* words;            // the stream without stuffing, most significant bit first
  u32* interval_ends;    // in bits
  short* blocks;         // coefficients; the IDCT leaves samples in each block's first half
  u32* decoded;          // RGBX and upright
  // Each view has a part of these three, and the fields take turns in them.
  int* x_taps;
  int* y_taps;
  u32* narrowed;
  struct Progress* progress;  // for a progressive image
};

// For each coefficient in stream order, its place in the block.
__device__ const u8 UNZIGZAG[BLOCK_VALUES] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

__device__ inline int clamp(int value, int low, int high) { return min(max(value, low), high); }

__device__ inline int divide_up(int value, int by) { return (value + by - 1) / by; }

__device__ inline u32 pack_rgb(int r, int g, int b) {
  return clamp(r, 0, 255) | clamp(g, 0, 255) << 8 | clamp(b, 0, 255) << 16;
}

// Pillow's mode "L". It starts from the rounded and clipped colours, so it is not the file's luma.
__device__ inline u32 to_grey(u32 rgb) {
  return (19595 * (rgb & 255) + 38470 * (rgb >> 8 & 255) + 7471 * (rgb >> 16) + (1 << 15)) >> 16;
}

// The component of an MCU's block number `slot`. Both chroma components are sampled alike.
__device__ inline int component_of(const Header& header, int slot) {
  const int luma = header.component[0].across * header.component[0].down;
  return slot < luma ? 0 : 2 * (slot - luma) < header.blocks_per_mcu - luma ? 1 : 2;
}
