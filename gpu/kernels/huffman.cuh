// Huffman tables in shared memory, and a reader of the unstuffed stream.
#pragma once
#include "records.cuh"

constexpr int MAX_CODE_BITS = 16;
constexpr int QUICK_BITS = 10;

// A looked-up code is its length << 8 | its symbol. No table holds INVALID_CODE: it passes for a
// 16-bit code that ends a block, so that a thread that has guessed wrongly can carry on.
constexpr u32 INVALID_FLAG = 1 << 15;
constexpr u32 INVALID_CODE = INVALID_FLAG | MAX_CODE_BITS << 8;

struct HuffmanTable {
  u16 quick[1 << QUICK_BITS];      // by the next bits; 0 where the code is longer
  u32 ceiling[MAX_CODE_BITS + 1];  // by length: the first 16 bits that are a longer code
  int first[MAX_CODE_BITS + 1];    // by length: a code's place in `symbols`, less the code
  u8 symbols[256];

  // `definition` is the 16 counts, then the symbols, of a table that read_header has checked.
  __device__ void define(const u8* definition) {
    int code = 0, count = 0;
    for (int length = 1; length <= MAX_CODE_BITS; length++) {
      first[length] = count - code;
      count += definition[length - 1];
      code += definition[length - 1];
      ceiling[length] = code << (MAX_CODE_BITS - length);
      code *= 2;
    }
    for (int i = 0; i < count; i++) symbols[i] = definition[MAX_CODE_BITS + i];
  }

  // The code at the top of the 16 bits `next`, if its length is from SHORTEST to LONGEST, else 0.
  template <int SHORTEST, int LONGEST>
  __device__ u32 search(u32 next) const {
    if (next >= ceiling[LONGEST]) return 0;
    int length = SHORTEST;
#pragma unroll
    for (int shorter = SHORTEST; shorter < LONGEST; shorter++) length += next >= ceiling[shorter];
    return length << 8 | symbols[first[length] + (int)(next >> (MAX_CODE_BITS - length))];
  }

  __device__ u32 look_up(u32 next_32_bits) const {
    u32 code = quick[next_32_bits >> (32 - QUICK_BITS)];
    if (code) return code;
    code = search<QUICK_BITS + 1, MAX_CODE_BITS>(next_32_bits >> (32 - MAX_CODE_BITS));
    return code ? code : INVALID_CODE;
  }
};

// Fills tables[2 * component + is_ac]. The whole block must call it.
__device__ inline void build_tables(HuffmanTable* tables, const Header& header, const u8* file) {
  const int count = 2 * header.components;
  if ((int)threadIdx.x < count) {
    const Component& component = header.component[threadIdx.x / 2];
    tables[threadIdx.x].define(file + (threadIdx.x % 2 ? component.ac_table : component.dc_table));
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count << QUICK_BITS; i += blockDim.x) {
    HuffmanTable& table = tables[i >> QUICK_BITS];
    const u32 bits = i % (1 << QUICK_BITS);
    table.quick[bits] = table.search<1, QUICK_BITS>(bits << (MAX_CODE_BITS - QUICK_BITS));
  }
  __syncthreads();
}

// Keeps a word in hand beyond the two in use, so that a load's delay overlaps the decoding. It
// touches nothing past the fourth word from the one where the last symbol began.
struct BitReader {
  const u32* next;
  u32 high, low, spare, used;

  __device__ BitReader(const u32* words, u32 bit) : next(words + bit / 32 + 3), used(bit % 32) {
    high = next[-3];
    low = next[-2];
    spare = next[-1];
  }

  __device__ u32 peek() const { return __funnelshift_l(low, high, used); }

  __device__ void skip(u32 bits) {
    used += bits;
    if (used >= 32) {
      used -= 32;
      high = low;
      low = spare;
      spare = *next++;
    }
  }
};
