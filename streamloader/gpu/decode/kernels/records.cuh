// The records that the host and the kernels exchange. ../records.py mirrors them.
#pragma once
#include "../../device/types.cuh"

// A block that works on one image's compressed stream together has whole warps, up to so many.
constexpr int MAX_STREAM_THREADS = 1024;
constexpr int MAX_COMPONENTS = 3;

constexpr int MAX_SIDE = 65500;  // libjpeg's limit, which keeps a PNG's arithmetic in range too

constexpr u32 NO_BACKGROUND = ~0u;  // in place of a colour

// Anything but OK sends the image to Pillow.
enum Status : int { OK, UNSUPPORTED, BAD_HEADER, BAD_MARKER, BAD_CODE, BAD_SUM, OUT_OF_RANGE };

// Which kernels an image goes through. A deep PNG has 16 bits a sample, and several thread blocks
// share a large JPEG's stream. A video's frame is decoded already.
enum Kind : int { DEEP_PNG, PNG, PROGRESSIVE_JPEG, LARGE_JPEG, JPEG, WEBP, FRAME };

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

// Some checked bytes of a file. An offset of 0 means that there are none.
struct Span {
  int offset, size;
};

struct PngHeader {
  int depth, colour_type, is_interlaced;
  Span palette, transparency;
  int first_data;  // offset of the first IDAT chunk
  int data_size;   // of the bodies of them all
};

struct Header {
  int status, kind;
  int width, height;  // as stored
  int upright_width, upright_height;
  int orientation;
  PngHeader png;
  // The rest is a JPEG's. A WebP has `mcus_across` and `mcus_down`, of macroblocks, and `scan`.
  int mcu_width, mcu_height;  // in pixels
  int mcus_across, mcus_down;
  int blocks_per_mcu;
  int mcus_per_interval, intervals;  // one interval if there are no restart markers
  int scan;                          // offset of the first compressed stream
  int components;
  Component component[MAX_COMPONENTS];
};

__device__ inline bool is_png(const Header& header) { return header.kind <= PNG; }

// Along one axis of the stored image: the pixels to decode, and the MCUs that a JPEG's depend on.
struct Stretch {
  int pixel_start, pixel_count;
  int mcu_start, mcu_count;
};

// The part of one image that its views need, and the memory to decode and resize it in.
struct Job {
  Stretch columns, rows;
  int left, top, width;  // of the same pixels in the upright image
  int image;             // index of its File and Header
  // The compressed stream in one piece. A JPEG's has its most significant bit first, and a PNG's
  // gives way to the unfiltered rows.
  u32* words;
  u32* interval_ends;  // in bits
  short* blocks;       // coefficients; a JPEG's IDCT leaves samples in each block's first half
  u8* scanlines;       // what a PNG's stream inflates to, or a WebP's samples
  u32* decoded;        // RGBX and upright
  // Each view has a part of these three, and the fields take turns in them.
  int* x_taps;
  int* y_taps;
  u32* narrowed;
  struct Progress* progress;  // for a progressive JPEG
  struct Relay* relay;        // for a large one
};

__device__ inline int clamp(int value, int low, int high) { return min(max(value, low), high); }

__device__ inline int divide_up(int value, int by) { return (value + by - 1) / by; }

__device__ inline u32 pack_rgb(int r, int g, int b) {
  return clamp(r, 0, 255) | clamp(g, 0, 255) << 8 | clamp(b, 0, 255) << 16;
}

// Pillow's mode "L". It starts from the rounded and clipped colours, so it is not the file's luma.
__device__ inline u32 to_grey(u32 rgb) {
  return (19595 * (rgb & 255) + 38470 * (rgb >> 8 & 255) + 7471 * (rgb >> 16) + (1 << 15)) >> 16;
}

constexpr i64 MAX_REGION_BYTES = 1ll << 32;  // later stages count a region's words in an int
constexpr i64 REGION_ALIGNMENT = sizeof(Bytes16);

// Leaves a region's size in a job's pointer, for the host to turn into an address.
template <typename T>
__device__ bool ask_for(T*& region, i64 size) {
  region = (T*)((size + REGION_ALIGNMENT - 1) / REGION_ALIGNMENT * REGION_ALIGNMENT);
  return size < MAX_REGION_BYTES;
}
