// As much of CUDA as the kernels use. Blocks run one after another, with a fiber for each thread.
//
// A warp runs as far as it can before the next one starts, and a launch can take threads and blocks
// in either order, so a missing barrier changes the result. Threads that do not meet at the same
// barrier fail the launch.
#pragma once
#include <math.h>

#include <utility>

#include "fiber.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct Index {
  unsigned x, y;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

namespace host {

constexpr unsigned WARP = 32, MAX_THREADS = 1024, MAX_GRID_Y = 65535;
constexpr size_t STACK_BYTES = 64 * 1024 + 64;  // the odd part spreads stacks over the cache

enum Outcome { FINISHED, BAD_LAUNCH, DIVERGED };
enum class Wait { EXITED, WARP, BLOCK };

struct Stop {
  Wait wait;
  int line;

  bool operator!=(const Stop& other) const { return wait != other.wait || line != other.line; }
};

static Fiber scheduler, fibers[MAX_THREADS];
alignas(16) static char stacks[MAX_THREADS][STACK_BYTES];
static Stop stops[MAX_THREADS];
static unsigned offered[MAX_THREADS], exchanged[MAX_THREADS];
static bool votes, verdict, has_fibers;
static void (*kernel)(const int64_t*);
static const int64_t* arguments;

inline void stop(Wait wait, int line) {
  stops[threadIdx.x] = {wait, line};
  switch_fiber(&fibers[threadIdx.x], &scheduler);
}

inline void serve() {
  for (;;) {
    kernel(arguments);
    stop(Wait::EXITED, 0);
  }
}

inline bool barrier(bool vote, int line) {
  votes |= vote;
  stop(Wait::BLOCK, line);
  return verdict;
}

inline unsigned shuffle_up(unsigned value, unsigned distance, int line) {
  offered[threadIdx.x] = value;
  stop(Wait::WARP, line);
  return threadIdx.x % WARP < distance ? value : exchanged[threadIdx.x - distance];
}

inline unsigned in_turn(unsigned i, unsigned count, bool backwards) {
  return backwards ? count - 1 - i : i;
}

// Runs a warp to its next block barrier or its end. False if its threads part ways.
inline bool run_warp(unsigned first, bool backwards) {
  const unsigned count = blockDim.x - first < WARP ? blockDim.x - first : WARP;
  do {
    for (unsigned i = first; i < first + count; i++) exchanged[i] = offered[i];
    for (unsigned i = 0; i < count; i++) {
      threadIdx.x = first + in_turn(i, count, backwards);
      switch_fiber(&scheduler, &fibers[threadIdx.x]);
    }
    for (unsigned i = first; i < first + count; i++) {
      if (stops[i] != stops[first]) return false;
    }
  } while (stops[first].wait == Wait::WARP);
  return true;
}

inline bool run_block(bool backwards) {
  const unsigned warps = (blockDim.x + WARP - 1) / WARP;
  do {
    verdict = std::exchange(votes, false);
    for (unsigned i = 0; i < warps; i++) {
      if (!run_warp(in_turn(i, warps, backwards) * WARP, backwards)) return false;
    }
    for (unsigned i = 0; i < warps; i++) {
      if (stops[i * WARP] != stops[0]) return false;
    }
  } while (stops[0].wait == Wait::BLOCK);
  return true;
}

inline Outcome run_grid(bool backwards) {
  if (!gridDim.x || !gridDim.y || gridDim.y > MAX_GRID_Y) return BAD_LAUNCH;
  if (!blockDim.x || blockDim.x > MAX_THREADS) return BAD_LAUNCH;
  for (unsigned i = 0; !has_fibers && i < MAX_THREADS; i++) {
    make_fiber(&fibers[i], stacks[i], STACK_BYTES, serve);
  }
  const unsigned blocks = gridDim.x * gridDim.y;
  for (unsigned i = 0; i < blocks; i++) {
    const unsigned block = in_turn(i, blocks, backwards);
    blockIdx = {block % gridDim.x, block / gridDim.x};
    has_fibers = run_block(backwards);  // a failed block leaves its fibers inside the kernel
    if (!has_fibers) return DIVERGED;
  }
  return FINISHED;
}

template <typename... Parameters, size_t... I>
void call(void (*function)(Parameters...), const int64_t* values, std::index_sequence<I...>) {
  static_assert(((sizeof(Parameters) == 8) && ...), "CuPy passes a Python int as 64 bits");
  function((Parameters)values[I]...);
}

template <typename... Parameters>
constexpr size_t arity(void (*)(Parameters...)) {
  return sizeof...(Parameters);
}

// `shape` is the grid's two sides, the threads of a block, and whether to run backwards.
template <auto KERNEL>
Outcome launch(const int64_t* shape, const int64_t* values, size_t count) {
  if (count != arity(KERNEL)) return BAD_LAUNCH;
  gridDim = {(unsigned)shape[0], (unsigned)shape[1]};
  blockDim = {(unsigned)shape[2], 1};
  kernel = [](const int64_t* v) { call(KERNEL, v, std::make_index_sequence<arity(KERNEL)>()); };
  arguments = values;
  return run_grid(shape[3]);
}

}  // namespace host

#define EXPORT_KERNEL(name)                                                                 \
  extern "C" int launch_##name(const int64_t* shape, const int64_t* values, size_t count) { \
    return host::launch<name>(shape, values, count);                                        \
  }

#define __syncthreads() (void)host::barrier(false, __LINE__)
#define __syncthreads_or(vote) host::barrier(vote, __LINE__)
#define __syncwarp() host::stop(host::Wait::WARP, __LINE__)
#define __shfl_up_sync(mask, value, distance) host::shuffle_up(value, distance, __LINE__)

template <typename T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
T max(T a, T b) {
  return a < b ? b : a;
}

inline int atomicMin(int* place, int value) { return std::exchange(*place, min(*place, value)); }

inline unsigned atomicAdd(unsigned* place, unsigned value) {
  return std::exchange(*place, *place + value);
}

inline unsigned atomicOr(unsigned* place, unsigned bits) {
  return std::exchange(*place, *place | bits);
}

inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline unsigned __brev(unsigned bits) {
  bits = (bits & 0x55555555) << 1 | (bits >> 1 & 0x55555555);
  bits = (bits & 0x33333333) << 2 | (bits >> 2 & 0x33333333);
  return __builtin_bswap32((bits & 0x0F0F0F0F) << 4 | (bits >> 4 & 0x0F0F0F0F));
}

inline unsigned __float_as_uint(float value) {
  unsigned bits;
  __builtin_memcpy(&bits, &value, sizeof(bits));
  return bits;
}

inline void __threadfence() {}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((uint64_t)high << 32 | low) >> (shift & 31);
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((uint64_t)high << 32 | low) << (shift & 31) >> 32;
}
