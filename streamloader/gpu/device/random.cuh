// The random numbers of order/hashing.py.
#pragma once
#include "types.cuh"

constexpr int FOR_VIEWS = 1 << 16;

// Output number `counter` of SplitMix64.
__device__ inline u64 split_mix(u64 seed, i64 counter) {
  u64 x = (counter + 1) * 0x9E3779B97F4A7C15ull + seed;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
  x = (x ^ x >> 27) * 0x94D049BB133111EBull;
  return x ^ x >> 31;
}

// The same in [0, 1).
__device__ inline double uniform(u64 seed, int counter) {
  return (split_mix(seed, counter) >> 11) * 0x1p-53;
}

// The seed of one of a field's views of a picture.
__device__ inline u64 view_seed(u64 seed, int number) {
  return number ? split_mix(seed, FOR_VIEWS + number) : seed;
}
