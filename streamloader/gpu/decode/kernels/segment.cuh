#pragma once
#include "records.cuh"

// The body of a JPEG's segment or of a chunk: `size` readable bytes, `offset` into the file.
struct Segment {
  const u8* data;
  int offset, size;

  __device__ int end() const { return offset + size; }
  __device__ int word(int at) const { return data[at] << 8 | data[at + 1]; }
  __device__ Segment from(int at) const { return {data + at, offset + at, size - at}; }

  template <int N>
  __device__ bool has(const char (&text)[N], int at = 0) const {
    if (at < 0 || at + N - 1 > size) return false;
    for (int i = 0; i < N - 1; i++) {
      if (data[at + i] != (u8)text[i]) return false;
    }
    return true;
  }
};
