// Smooths the edges between blocks (RFC 6386, section 15). A whole warp works on a macroblock.
#pragma once
#include "macroblock.cuh"

namespace vp8 {

__device__ inline int signed_byte(int value) { return clamp(value, -128, 127); }

// One line across an edge. `after` is the first sample past it, and the others lie `step` apart.
__device__ inline void smooth_edge(u8* after, int step, Smoothing limits, bool is_outer) {
  int p[SIDE], q[SIDE], roughness = 0;  // from the edge backwards, and from it onwards
#pragma unroll
  for (int i = 0; i < SIDE; i++) {
    p[i] = after[-(i + 1) * step];
    q[i] = after[i * step];
    if (i) roughness = max(roughness, max(abs(p[i] - p[i - 1]), abs(q[i] - q[i - 1])));
  }
  if (2 * abs(p[0] - q[0]) + abs(p[1] - q[1]) / 2 > limits.edge + 4 * is_outer) return;
  if (!limits.is_simple && roughness > limits.interior) return;

  const auto draw_together = [&](int i, int rise, int fall) {
    after[-(i + 1) * step] = clamp(p[i] + rise, 0, 255);
    after[i * step] = clamp(q[i] - fall, 0, 255);
  };
  const bool is_narrow =
      limits.is_simple || max(abs(p[1] - p[0]), abs(q[1] - q[0])) > limits.variance;
  const int outer_gap = is_narrow || is_outer ? signed_byte(p[1] - q[1]) : 0;
  const int gap = signed_byte(3 * (q[0] - p[0]) + outer_gap);
  if (is_outer && !is_narrow) {
#pragma unroll
    for (int i = 0; i < 3; i++) {
      const int share = (9 * (3 - i) * gap + 63) >> 7;
      draw_together(i, share, share);
    }
    return;
  }
  const int fall = signed_byte(gap + 4) >> 3;
  draw_together(0, signed_byte(gap + 3) >> 3, fall);
  if (!is_narrow) draw_together(1, (fall + 1) >> 1, (fall + 1) >> 1);
}

// Each thread takes one row of luma, blue or red through its edges, and then one column.
__device__ inline void smooth(const Job& job, const Header& header, const Macroblock& own, int x,
                              int y) {
  const Smoothing limits = own.smoothing;
  if (!limits.edge) return;
  const int lane = threadIdx.x % WARP_THREADS, plane = max(lane / CHROMA_SIDE - 1, 0);
  const Samples samples(job, header, plane);
  const int line = lane % samples.side, left = x * samples.side, top = y * samples.side;
  const int end = plane && limits.is_simple ? 0 : own.has_inner_edges ? samples.side : SIDE;
  for (int at = x ? 0 : SIDE; at < end; at += SIDE) {
    smooth_edge(&samples.at(left + at, top + line), 1, limits, at == 0);
  }
  __syncwarp();
  for (int at = y ? 0 : SIDE; at < end; at += SIDE) {
    smooth_edge(&samples.at(left + line, top + at), samples.width, limits, at == 0);
  }
}

}  // namespace vp8
