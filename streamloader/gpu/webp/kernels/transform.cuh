// A block's levels to its residuals (RFC 6386, section 14).
#pragma once
#include "macroblock.cuh"

namespace vp8 {

// libwebp's vector code has 16 bits, so beyond these its result depends on the CPU. A block of
// real pixels stays within half of each.
constexpr int MAX_COEFFICIENT = 32767, MAX_SUM_OF_COEFFICIENTS = 1 << 14;

// One luma block's output of the Walsh-Hadamard transform. False if an input is too large.
__device__ inline bool find_dc(const Macroblock& own, int block, int& dc) {
  constexpr u32 NEGATED = 0xA6C0;  // along one axis: for each output, a bit for each input
  const Steps steps = own.quantiser.dc_block;
  int sum = 3, largest = 0;
#pragma unroll
  for (int i = 0; i < AREA; i++) {
    const int value = own.blocks[DC_BLOCK][i] * (i ? steps.ac : steps.dc);
    const u32 across = NEGATED >> (block % 4 * 4 + i % 4),
              down = NEGATED >> (block / 4 * 4 + i / 4);
    sum += (across ^ down) & 1 ? -value : value;
    largest = max(largest, abs(value));
  }
  dc = sum >> 3;
  return largest <= MAX_COEFFICIENT;
}

// The inverse cosine transform of four values that lie `step` apart.
__device__ __forceinline__ void transform_line(int* line, int step) {
  const auto by_cosine = [](int value) { return value + (value * 20091 >> 16); };
  const auto by_sine = [](int value) { return value * 35468 >> 16; };
  const int sum = line[0] + line[2 * step], difference = line[0] - line[2 * step];
  const int outer = by_cosine(line[step]) + by_sine(line[3 * step]);
  const int inner = by_sine(line[step]) - by_cosine(line[3 * step]);
  line[0] = sum + outer;
  line[step] = difference + inner;
  line[2 * step] = difference - inner;
  line[3 * step] = sum - outer;
}

// False if its coefficients are too large.
__device__ inline bool transform(Macroblock& own, int block) {
  const Steps steps = block < FIRST_BLUE ? own.quantiser.luma : own.quantiser.chroma;
  int values[AREA], total = 0;
#pragma unroll
  for (int i = 0; i < AREA; i++) values[i] = own.blocks[block][i] * (i ? steps.ac : steps.dc);
  if (block < FIRST_BLUE && !own.is_split && !find_dc(own, block, values[0])) return false;
#pragma unroll
  for (int i = 0; i < AREA; i++) total += abs(values[i]);
  if (total > MAX_SUM_OF_COEFFICIENTS) return false;
#pragma unroll
  for (int x = 0; x < SIDE; x++) transform_line(values + x, SIDE);
#pragma unroll
  for (int y = 0; y < SIDE; y++) transform_line(values + SIDE * y, 1);
#pragma unroll
  for (int i = 0; i < AREA; i++) own.blocks[block][i] = (values[i] + 4) >> 3;
  return true;
}

}  // namespace vp8
