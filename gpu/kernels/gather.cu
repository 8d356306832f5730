// Copies each file from wherever it lies in pinned host memory, so that the host copies nothing.
#include "records.cuh"

extern "C" __global__ void gather(const File* files) {
  constexpr int WIDE = sizeof(Bytes16);
  const File file = files[blockIdx.x];
  if (file.size == 0) return;
  const int start = (u64)file.host % WIDE, end = start + file.size, last = (end - 1) / WIDE;
  const u8* from = file.host - start;
  u8* to = file.device - start;

  // The first and last pieces go by bytes, because the host's memory may end where the file does.
  if (first_item() < (last ? 2 : 1) * WIDE) {
    const int at = first_item() / WIDE * last * WIDE + first_item() % WIDE;
    to[at] = at >= start && at < end ? from[at] : 0;
  }
#pragma unroll 4
  for (int i = 1 + first_item(); i < last; i += item_step()) {
    ((Bytes16*)to)[i] = ((const Bytes16*)from)[i];
  }
}
