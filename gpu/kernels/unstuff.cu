// Turns the scan into a plain run of bits: drops the zero after each 0xFF, drops restart markers
// and notes where they were, and stops at the end-of-image marker.
#include "prefix_sum.cuh"
#include "records.cuh"

constexpr int FIRST_RESTART = 0xD0, RESTART_CYCLE = 8, END_OF_IMAGE = 0xD9;
constexpr int NO_END = 0x7FFFFFFF;

// Words are little-endian, and the stream is not.
__device__ inline void put_byte(u32* words, int at, int value) { ((u8*)words)[at ^ 3] = value; }

extern "C" __global__ void __launch_bounds__(MAX_STREAM_THREADS)
    unstuff(const Job* jobs, const File* files, Header* headers) {
  constexpr int SHARE = sizeof(Bytes16);
  __shared__ int end_marker;
  const Job& job = jobs[blockIdx.x];
  Header& header = headers[job.image];
  const u8* scan = files[job.image].device + header.scan;
  const int size = files[job.image].size - header.scan, intervals = header.intervals;
  u32 *const words = job.words, *const interval_ends = job.interval_ends;
  if (threadIdx.x == 0) end_marker = NO_END;
  __syncthreads();

  int written = 0, restarts = 0, end = NO_END;
  for (int round = -(int)((u64)scan % SHARE); round < size && end == NO_END;
       round += blockDim.x * SHARE) {
    // Bit i of a mask speaks of the byte at start + i. A 0xFF counts when its second byte is seen.
    const int start = round + threadIdx.x * SHARE;
    u32 kept = 0, stuffed = 0, restart = 0;
    Bytes16 bytes{};
    if (start < size) {
      bytes = *(const Bytes16*)(scan + start);
      bool after_ff = start > 0 && scan[start - 1] == 0xFF;
#pragma unroll
      for (int i = 0; i < SHARE; i++) {
        if (start + i < 0 || start + i >= size) continue;
        const int byte = bytes.at[i];
        if (!after_ff) {
          kept |= (byte != 0xFF) << i;
        } else if (byte == 0) {
          kept |= 1 << i;
          stuffed |= 1 << i;
        } else if (byte / RESTART_CYCLE == FIRST_RESTART / RESTART_CYCLE) {
          restart |= 1 << i;
        } else {
          atomicMin(&end_marker, start + i);
        }
        after_ff = byte == 0xFF;
      }
    }
    __syncthreads();
    end = end_marker;
    const u32 before_end = end == NO_END ? ~0u : (1u << clamp(end - start, 0, SHARE)) - 1;
    kept &= before_end;
    restart &= before_end;

    const Sums sums = prefix_sum(__popc(kept) | __popc(restart) << 16);
    int at = written + (sums.before & 0xFFFF), interval = restarts + (sums.before >> 16);
    written += sums.total & 0xFFFF;
    restarts += sums.total >> 16;
#pragma unroll
    for (int i = 0; i < SHARE; i++) {
      if (kept >> i & 1) put_byte(words, at++, stuffed >> i & 1 ? 0xFF : bytes.at[i]);
      if (restart >> i & 1) {
        if (interval < intervals - 1 && bytes.at[i] == FIRST_RESTART + interval % RESTART_CYCLE) {
          interval_ends[interval] = at * 8;
        } else {
          header.status = BAD_MARKER;
        }
        interval++;
      }
    }
  }

  if (threadIdx.x < STREAM_PADDING) put_byte(words, written + threadIdx.x, 0);
  if (threadIdx.x == 0) {
    interval_ends[intervals - 1] = written * 8;
    if (end == NO_END || scan[end] != END_OF_IMAGE || restarts != intervals - 1) {
      header.status = BAD_MARKER;
    }
  }
}
