// Reads what a frame says before its first macroblock (RFC 6386, section 9).
#pragma once
#include "bool_reader.cuh"
#include "tables.cuh"

namespace vp8 {

constexpr int SEGMENTS = 4, MAX_PARTITIONS = 8;

// What each segment of the macroblocks makes of one of the frame's numbers.
struct BySegment {
  bool is_absolute;
  int values[SEGMENTS];

  __device__ void read(BoolReader& reader, int bits) {
#pragma unroll 1
    for (int& value : values) value = reader.optional(bits);
  }

  __device__ int of(int segment, int usual) const {
    return values[segment] + (is_absolute ? 0 : usual);
  }
};

__device__ inline Smoothing smoothing_for(int level, int sharpness, bool is_simple) {
  if ((level = clamp(level, 0, 63)) == 0) return {};
  const int interior =
      max(sharpness ? min(level >> (sharpness > 4 ? 2 : 1), 9 - sharpness) : level, 1);
  return {(u8)(2 * level + interior), (u8)interior, (u8)((level >= 15) + (level >= 40)), is_simple};
}

struct Settings {
  u8 token_chances[TOKEN_CHANCES];
  u8 segment_chances[SEGMENTS - 1], skip_chance;
  bool has_segment_map, has_skips;
  int partitions;
  Quantiser quantisers[SEGMENTS];
  Smoothing smoothings[SEGMENTS][2];  // for a whole macroblock, and for a split one

  __device__ void read(BoolReader& reader) {
    reader.number(2);  // the colour space and the clamping, which libwebp passes over
    BySegment indices{}, levels{};
    read_segments(reader, indices, levels);
    read_smoothings(reader, levels);
    partitions = 1 << reader.number(2);
    read_quantisers(reader, indices);
    reader.bit();  // whether the next frame would keep the chances
    for (int i = 0; i < TOKEN_CHANCES; i++) {
      token_chances[i] = reader.bit(KEEPING_CHANCES[i]) ? reader.number(8) : DEFAULT_CHANCES[i];
    }
    has_skips = reader.bit();
    skip_chance = has_skips ? reader.number(8) : 0;
  }

  __device__ void read_segments(BoolReader& reader, BySegment& indices, BySegment& levels) {
    has_segment_map = false;
    if (!reader.bit()) return;
    has_segment_map = reader.bit();
    const bool has_values = reader.bit();
    indices.is_absolute = levels.is_absolute = !has_values || reader.bit();
    if (has_values) {
      indices.read(reader, 7);
      levels.read(reader, 6);
    }
    if (!has_segment_map) return;
    for (u8& chance : segment_chances) chance = reader.bit() ? reader.number(8) : 255;
  }

  __device__ void read_smoothings(BoolReader& reader, const BySegment& levels) {
    const bool is_simple = reader.bit();
    const int usual = reader.number(6), sharpness = reader.number(3);
    // Of four changes by reference frame and four by mode, a key frame uses the first of each.
    int changes[8] = {};
    if (reader.bit() && reader.bit()) {
#pragma unroll 1
      for (int& change : changes) change = reader.optional(6);
    }
    for (int segment = 0; segment < SEGMENTS; segment++) {
      for (int is_split = 0; is_split < 2; is_split++) {
        const int level = levels.of(segment, usual) + changes[0] + is_split * changes[4];
        smoothings[segment][is_split] = smoothing_for(usual ? level : 0, sharpness, is_simple);
      }
    }
  }

  __device__ void read_quantisers(BoolReader& reader, const BySegment& indices) {
    const int usual = reader.number(7), luma_dc = reader.optional(4);
    const int dc_block_dc = reader.optional(4), dc_block_ac = reader.optional(4);
    const int chroma_dc = reader.optional(4), chroma_ac = reader.optional(4);
    for (int segment = 0; segment < SEGMENTS; segment++) {
      const auto step = [&](const u16* steps, int change) -> int {
        return steps[clamp(indices.of(segment, usual) + change, 0, QUANTISERS - 1)];
      };
      Quantiser& quantiser = quantisers[segment];
      quantiser.luma.dc = step(DC_STEPS, luma_dc);
      quantiser.luma.ac = step(AC_STEPS, 0);
      quantiser.chroma.dc = min(step(DC_STEPS, chroma_dc), 132);
      quantiser.chroma.ac = step(AC_STEPS, chroma_ac);
      quantiser.dc_block.dc = 2 * step(DC_STEPS, dc_block_dc);
      quantiser.dc_block.ac = max(step(AC_STEPS, dc_block_ac) * 155 / 100, 8);
    }
  }
};

}  // namespace vp8
