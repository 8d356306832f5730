// Lays spans of one size end to end, wherever they lie.
#include "types.cuh"

template <typename Unit>
__device__ void copy_span(const u8* from, u8* to, i64 size) {
  for (i64 i = first_item(); i < size / (i64)sizeof(Unit); i += item_step()) {
    ((Unit*)to)[i] = ((const Unit*)from)[i];
  }
}

// blockIdx.x picks the span.
extern "C" __global__ void pack(const u8* const* spans, u8* out, i64 size) {
  const u8* from = spans[blockIdx.x];
  u8* to = out + blockIdx.x * size;
  if (((u64)from | (u64)to | size) % sizeof(Bytes16) == 0) {
    copy_span<Bytes16>(from, to, size);
  } else {
    copy_span<u8>(from, to, size);
  }
}
