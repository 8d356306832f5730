// Macroblocks to samples. One thread block takes an image.
#include "loop_filter.cuh"
#include "predict.cuh"
#include "transform.cuh"

namespace vp8 {

// Gives each macroblock to a warp, after those to its left, above and above to the right. So each
// row stays two behind the one above. The whole block must call it.
template <typename Work>
__device__ void sweep(int across, int down, Work work) {
  const int warp = threadIdx.x / WARP_THREADS, warps = blockDim.x / WARP_THREADS;
  for (int step = 0; step < across + 2 * (down - 1); step++) {
    const int first = max(step - across + 2, 0) / 2, last = min(step / 2, down - 1);
    for (int y = first + warp; y <= last; y += warps) work(step - 2 * y, y);
    __syncthreads();
  }
}

}  // namespace vp8

extern "C" __global__ void __launch_bounds__(256)
    webp_reconstruct(const Job* jobs, Header* headers) {
  const Job job = jobs[blockIdx.x];
  Header& header = headers[job.image];
  const int across = header.mcus_across, down = header.mcus_down;
  vp8::Macroblock* const all = (vp8::Macroblock*)job.blocks;
  for (int i = threadIdx.x; i < across * down * vp8::DC_BLOCK; i += blockDim.x) {
    if (!vp8::transform(all[i / vp8::DC_BLOCK], i % vp8::DC_BLOCK)) header.status = OUT_OF_RANGE;
  }
  __syncthreads();
  // Prediction takes the samples as they are before any smoothing.
  vp8::sweep(across, down,
             [&](int x, int y) { vp8::predict(job, header, all[y * across + x], x, y); });
  vp8::sweep(across, down,
             [&](int x, int y) { vp8::smooth(job, header, all[y * across + x], x, y); });
}
