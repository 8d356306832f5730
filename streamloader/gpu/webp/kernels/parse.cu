// Reads each macroblock's modes and levels. An arithmetic code never falls back into step, so one
// thread takes a whole image. It reads to the end whatever the crop, since damage shows only there.
#include "header.cuh"
#include "settings.cuh"

namespace vp8 {

enum BlockType : int { LUMA_WITHOUT_DC, LUMA_DCS, CHROMA, LUMA };

// Four bits for each place in the order of coding: where it lies in the block, and its band.
constexpr u64 PLACES = 0xFEB7ADC963258410, PLACE_BANDS = 0x7666666665463210;

__device__ inline int nibble(u64 nibbles, int place) { return nibbles >> 4 * (place % AREA) & 15; }

__device__ __forceinline__ Mode read_block_mode(BoolReader& reader, Mode above, Mode left) {
  const u8* const chances = MODE_CHANCES + (above * MODES + left) * MODE_NODES;
  if (!reader.bit(chances[0])) return FLAT;
  if (!reader.bit(chances[1])) return TRUE_MOTION;
  if (!reader.bit(chances[2])) return VERTICAL;
  if (!reader.bit(chances[3])) {
    if (!reader.bit(chances[4])) return HORIZONTAL;
    return reader.bit(chances[5]) ? VERTICAL_RIGHT : DOWN_RIGHT;
  }
  if (!reader.bit(chances[6])) return DOWN_LEFT;
  if (!reader.bit(chances[7])) return VERTICAL_LEFT;
  return reader.bit(chances[8]) ? HORIZONTAL_UP : HORIZONTAL_DOWN;
}

// The neighbours are null outside the image.
__device__ __forceinline__ void read_modes(BoolReader& reader, Macroblock& own,
                                           const Macroblock* above, const Macroblock* left) {
  own.is_split = !reader.bit(145);
  if (own.is_split) {
#pragma unroll 1
    for (int i = 0; i < FIRST_BLUE; i++) {
      const Mode over = i >= 4 ? own.modes[i - 4] : above ? above->modes[i + 12] : FLAT;
      const Mode beside = i % 4 ? own.modes[i - 1] : left ? left->modes[i + 3] : FLAT;
      own.modes[i] = read_block_mode(reader, over, beside);
    }
  } else {
    const Mode whole = reader.bit(156)   ? (reader.bit(128) ? TRUE_MOTION : HORIZONTAL)
                       : reader.bit(163) ? VERTICAL
                                         : FLAT;
    for (Mode& mode : own.modes) mode = whole;
  }
  own.chroma_mode = !reader.bit(142)   ? FLAT
                    : !reader.bit(114) ? VERTICAL
                    : reader.bit(183)  ? TRUE_MOTION
                                       : HORIZONTAL;
}

// One that is known to be 2 or more.
__device__ __forceinline__ int read_magnitude(BoolReader& reader, const u8* chances) {
  if (!reader.bit(chances[3])) return reader.bit(chances[4]) ? 3 + reader.bit(chances[5]) : 2;
  if (!reader.bit(chances[6])) {
    if (!reader.bit(chances[7])) return 5 + reader.bit(159);
    const int least = reader.bit(165) ? 9 : 7;
    return least + reader.bit(145);
  }
  const int half = reader.bit(chances[8]), kind = 2 * half + reader.bit(chances[9 + half]);
  int extra = 0;
  for (const u8* chance = EXTRA_CHANCES[kind]; *chance; chance++) {
    extra = 2 * extra + reader.bit(*chance);
  }
  return 3 + (8 << kind) + extra;
}

// Gives whether the block has any tokens. If they end in zeros, which no encoder needs to write and
// which decoders filter differently, it sets `is_odd`.
__device__ __forceinline__ bool read_block(BoolReader& reader, const Settings& settings, int type,
                                           int context, short* levels, bool& is_odd) {
  const auto chances_at = [&](int place, int after) {
    const int band = type * BANDS + nibble(PLACE_BANDS, place);
    return settings.token_chances + (band * CONTEXTS + after) * TOKEN_NODES;
  };
  const int first = type == LUMA_WITHOUT_DC;
  int place = first;
  for (const u8* chances = chances_at(place, context); place < AREA && reader.bit(chances[0]);) {
    while (!reader.bit(chances[1])) {
      if (++place == AREA) return is_odd = true;
      chances = chances_at(place, 0);
    }
    const int magnitude = reader.bit(chances[2]) ? read_magnitude(reader, chances) : 1;
    chances = chances_at(place + 1, min(magnitude, 2));
    levels[nibble(PLACES, place++)] = reader.bit() ? -magnitude : magnitude;
  }
  return place > first;
}

// For each column or row of a macroblock's blocks, whether the last one in it had tokens. Four bits
// are for luma, two each for blue and red, and one is for the block of DCs.
struct Coded {
  static constexpr int DC_BIT = 8;
  u32 columns, rows;

  __device__ static int column_of(int block) {
    return block < FIRST_BLUE ? block % 4 : block / 4 * 2 - 4 + block % 2;
  }
  __device__ static int row_of(int block) { return block < FIRST_BLUE ? block / 4 : block / 2 - 4; }

  __device__ int context(int block) const {
    return (columns >> column_of(block) & 1) + (rows >> row_of(block) & 1);
  }

  __device__ void note(int block, u32 has_tokens) {
    columns = (columns & ~(1u << column_of(block))) | has_tokens << column_of(block);
    rows = (rows & ~(1u << row_of(block))) | has_tokens << row_of(block);
  }

  // A split macroblock has no block of DCs, and passes on what it was told of the last one.
  __device__ void skip(bool is_split) {
    columns &= is_split << DC_BIT;
    rows &= is_split << DC_BIT;
  }
};

// Gives whether the macroblock has any tokens.
__device__ __forceinline__ bool read_levels(BoolReader& reader, const Settings& settings,
                                            Macroblock& own, Coded& coded, bool& is_odd) {
  const bool is_split = own.is_split;
  const int luma_type = is_split ? LUMA : LUMA_WITHOUT_DC;
  bool has_any = false;
#pragma unroll 1
  for (int turn = is_split ? 0 : -1; turn < DC_BLOCK; turn++) {
    const int block = turn < 0 ? DC_BLOCK : turn;
    const int type = turn < 0 ? LUMA_DCS : turn < FIRST_BLUE ? luma_type : CHROMA;
    const bool has_tokens =
        read_block(reader, settings, type, coded.context(block), own.blocks[block], is_odd);
    coded.note(block, has_tokens);
    has_any |= has_tokens;
  }
  return has_any;
}

// `rest` starts with the sizes of all but the last. False unless each can be read.
__device__ inline bool open_partitions(Segment rest, int count, BoolReader* readers) {
  constexpr int SIZE_BYTES = 3;
  const u8* const sizes = rest.data;
  if (rest.size < SIZE_BYTES * (count - 1)) return false;
  rest = rest.from(SIZE_BYTES * (count - 1));
  for (int i = 0; i < count; i++) {
    const int size = i + 1 < count ? little_endian(sizes + SIZE_BYTES * i, SIZE_BYTES) : rest.size;
    if (size > rest.size || !readers[i].open({rest.data, rest.offset, size})) return false;
    rest = rest.from(size);
  }
  return true;
}

__device__ __forceinline__ int read_segment(BoolReader& reader, const Settings& settings) {
  if (!settings.has_segment_map) return 0;
  const int half = reader.bit(settings.segment_chances[0]);
  return 2 * half + reader.bit(settings.segment_chances[1 + half]);
}

__device__ __forceinline__ Status parse(Segment frame, int across, int down, Macroblock* own,
                                        Settings& settings) {
  BoolReader partitions[MAX_PARTITIONS];
  const Segment body = frame.from(FRAME_HEAD_BYTES);
  const int mode_bytes = count_mode_bytes(frame.data);
  BoolReader modes;
  if (!modes.open({body.data, body.offset, mode_bytes})) return BAD_CODE;
  settings.read(modes);
  if (!open_partitions(body.from(mode_bytes), settings.partitions, partitions)) return BAD_HEADER;

  for (int y = 0; y < down; y++) {
    BoolReader tokens = partitions[y % settings.partitions];
    Coded coded{};
    for (int x = 0; x < across; x++, own++) {
      const int segment = read_segment(modes, settings);
      const bool is_skipped = settings.has_skips && modes.bit(settings.skip_chance);
      read_modes(modes, *own, y ? own - across : nullptr, x ? own - 1 : nullptr);
      own->quantiser = settings.quantisers[segment];
      own->smoothing = settings.smoothings[segment][own->is_split];
      coded.columns = y ? own[-across].coded_below : 0;
      if (is_skipped) coded.skip(own->is_split);
      bool is_odd = false;
      const bool has_tokens = !is_skipped && read_levels(tokens, settings, *own, coded, is_odd);
      own->has_inner_edges = own->is_split || has_tokens;
      own->coded_below = coded.columns;
      if (is_odd || modes.has_run_out() || tokens.has_run_out()) return BAD_CODE;
    }
    partitions[y % settings.partitions] = tokens;
  }
  return OK;
}

}  // namespace vp8

// These threads run long. In few blocks, they leave most of the multiprocessors to the trainer.
constexpr int WEBPS_PER_BLOCK = 8;

// The first thread of each warp takes an image.
extern "C" __global__ void webp_parse(const Job* jobs, i64 count, const File* files,
                                      Header* headers) {
  __shared__ vp8::Settings settings[WEBPS_PER_BLOCK];
  const int warp = threadIdx.x / WARP_THREADS, number = blockIdx.x * WEBPS_PER_BLOCK + warp;
  if (threadIdx.x % WARP_THREADS || number >= count) return;
  const Job& job = jobs[number];
  Header& header = headers[job.image];
  header.status = vp8::parse(vp8::frame_of(files[job.image], header), header.mcus_across,
                             header.mcus_down, (vp8::Macroblock*)job.blocks, settings[warp]);
}
