#pragma once
#include "../../decode/kernels/segment.cuh"

namespace vp8 {

// The arithmetic decoder of one partition. Past the end it repeats the last byte.
struct BoolReader {
  const u8* data;
  int last, taken;
  u32 ahead;  // the next byte, asked for early
  u32 value, range;
  int spare;  // the bits of `value` that lie below `range`

  // False if no encoder could have written it, and then it must not be read.
  __device__ bool open(Segment partition) {
    if (partition.size < 1 || partition.data[0] == 255) return false;
    *this = {partition.data, partition.size - 1, 0, partition.data[0], 0, 255, -8};
    return true;
  }

  // This is how libwebp finds damage.
  __device__ bool has_run_out() const { return taken > last + 1; }

  __device__ __forceinline__ bool bit(u32 chance = 128) {
    if (spare < 0) {
      value = value << 8 | ahead;
      ahead = data[min(++taken, last)];
      spare += 8;
    }
    const u32 split = ((range - 1) * chance + 256) >> 8, scaled = split << spare;
    const bool is_set = value >= scaled;
    value -= is_set ? scaled : 0;
    range = is_set ? range - split : split;
    const int shift = __clz(range) - 24;
    range <<= shift;
    spare -= shift;
    return is_set;
  }

  __device__ int number(int bits) {
    int sum = 0;
#pragma unroll 1
    while (bits--) sum = 2 * sum + bit();
    return sum;
  }

  // A flag, and if that is set, a magnitude and a sign.
  __device__ int optional(int bits) {
    if (!bit()) return 0;
    const int magnitude = number(bits);
    return bit() ? -magnitude : magnitude;
  }
};

}  // namespace vp8
