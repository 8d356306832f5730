// The types and the indexing that all kernels share.
//
// In every kernel, blockIdx.x picks the image and blockIdx.y a share of its work.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr int WARP_THREADS = 32;

// The widest load that a thread can make.
struct alignas(16) Bytes16 {
  u8 at[16];
};

// A thread's first item of an image's work, and the step to its next one.
__device__ inline int first_item() { return blockIdx.y * blockDim.x + threadIdx.x; }
__device__ inline int item_step() { return gridDim.y * blockDim.x; }
