// Copies each file from wherever it lies in pinned host memory, so that the host copies nothing.
#include "records.cuh"

extern "C" __global__ void gather(const File* files) {
  const File file = files[blockIdx.x];
  if (file.size == 0) return;
  const int skew = (u64)file.host % sizeof(Bytes16);
  const Bytes16* from = (const Bytes16*)(file.host - skew);
  Bytes16* to = (Bytes16*)(file.device - skew);
  const int count = divide_up(file.size + skew, sizeof(Bytes16));
#pragma unroll 4
  for (int i = first_item(); i < count; i += item_step()) to[i] = from[i];
}
