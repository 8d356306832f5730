// Decodes the Huffman stream into the coefficients of the MCUs that the crop needs.
//
// Nothing in a stream says where a code starts, but a decoder that starts at a wrong bit soon falls
// into step with the right one (Weissenberger and Schmidt, arXiv 2111.09219). So each thread scouts
// a stretch from a guess, and again from where its neighbour ended, until no start moves. The first
// thread's start is right, so then all are. A last pass checks every code and writes the values.
//
// Damage that lies wholly after the crop, or in another restart interval, is not looked for:
// libjpeg gives the same pixels inside the crop, and no error.
#include "huffman.cuh"
#include "prefix_sum.cuh"
#include "records.cuh"

constexpr u32 MIN_STRETCH_BITS = 1024;  // a shorter one rarely falls into step
constexpr int MANY_INTERVALS = 4;       // from here on, a thread each beats scouting them in turn
constexpr u32 SKIP_SIXTEEN = 15;        // the run of the symbol for sixteen zeros

// All that decides how the following bits are read.
struct Place {
  u32 bit;
  u32 slot;         // block within the MCU
  u32 coefficient;  // within the block, in stream order

  __device__ bool operator!=(const Place& other) const {
    return bit != other.bit || slot != other.slot || coefficient != other.coefficient;
  }
};

struct Cursor {
  Place place;
  u32 block;
  u32 luma, blue, red;  // running DC values; they wrap, as libjpeg's do when stored
};

// What every thread of an image needs.
struct Stream {
  const HuffmanTable* tables;
  const u8* unzigzag;
  const u32* words;
  short* blocks;
  u32 blocks_per_mcu, mcus_across;
  u32 components;  // two bits for each slot
  u32 crop_left, crop_top, crop_across, crop_down;

  // Where the coefficients of an MCU go, or null outside the crop.
  __device__ short* destination(u32 mcu) const {
    const u32 x = mcu % mcus_across - crop_left, y = mcu / mcus_across - crop_top;
    if (x >= crop_across || y >= crop_down) return nullptr;
    return blocks + (i64)(y * crop_across + x) * blocks_per_mcu * BLOCK_VALUES;
  }
};

// The signed value in the top `size` bits.
__device__ inline int extend(u32 bits, u32 size) {
  const int raw = bits >> 1 >> (31 - size);
  return bits >> 31 ? raw : raw - (1 << size) + 1;
}

// Reads the symbols that start before `end_bit`. With WRITE it also stops at `end_block`, stores
// the coefficients, and returns false on meeting anything that a sound stream cannot hold.
template <bool WRITE>
__device__ __forceinline__ bool advance(const Stream& stream, Cursor& cursor, u32 end_bit,
                                        u32 end_block = 0) {
  Place& place = cursor.place;
  if (place.bit >= end_bit) return true;
  BitReader reader(stream.words, place.bit);
  u32 mcu = WRITE ? cursor.block / stream.blocks_per_mcu : 0;
  short* out = WRITE ? stream.destination(mcu) : nullptr;
  u32 component = stream.components >> 2 * place.slot & 3;
  do {
    const bool is_ac = place.coefficient != 0;
    const u32 bits = reader.peek(), code = stream.tables[2 * component + is_ac].look_up(bits);
    if (WRITE && code & INVALID_FLAG) return false;
    const u32 length = code >> 8 & 31, run = code >> 4 & 15, size = code & 15;
    if (is_ac) {
      place.coefficient += size || run == SKIP_SIXTEEN ? run : BLOCK_VALUES;
      if (WRITE && size) {
        if (place.coefficient >= BLOCK_VALUES) return false;
        if (out) {
          out[place.slot * BLOCK_VALUES + stream.unzigzag[place.coefficient]] =
              extend(bits << length, size);
        }
      }
    } else {
      const u32 step = extend(bits << length, size);
      const u32 value = component == 0   ? cursor.luma += step
                        : component == 1 ? cursor.blue += step
                                         : cursor.red += step;
      if (WRITE && out) out[place.slot * BLOCK_VALUES] = value;
    }
    place.bit += length + size;
    reader.skip(length + size);

    if (++place.coefficient >= BLOCK_VALUES) {
      place.coefficient = 0;
      cursor.block++;
      if (++place.slot == stream.blocks_per_mcu) {
        place.slot = 0;
        if (WRITE && cursor.block >= end_block) break;
        if (WRITE) out = stream.destination(++mcu);
      }
      component = stream.components >> 2 * place.slot & 3;
    }
  } while (place.bit < end_bit);
  return true;
}

// A restart interval's bits, and its blocks as far as the crop's last MCU.
struct Interval {
  u32 start_bit, end_bit, start_block, end_block;
};

__device__ bool decode_alone(const Stream& stream, Interval interval) {
  Cursor cursor{{interval.start_bit, 0, 0}, interval.start_block, 0, 0, 0};
  return advance<true>(stream, cursor, interval.end_bit, interval.end_block) &&
         cursor.block == interval.end_block && cursor.place.bit <= interval.end_bit;
}

// The whole block must call it. The interval is sound if every thread returns true.
__device__ bool decode_together(const Stream& stream, Interval interval) {
  __shared__ Place ends[MAX_STREAM_THREADS];
  const u32 thread = threadIdx.x, bits = interval.end_bit - interval.start_bit;
  const u32 stretch = max(bits / blockDim.x + 1, MIN_STRETCH_BITS);
  const u32 guess = interval.start_bit + min(thread * stretch, bits);
  const u32 end_bit = min(guess + stretch, interval.end_bit);

  Place start{guess, 0, 0};
  Cursor scout{};
  bool moved = true;
  do {
    if (moved) {
      scout = Cursor{start, 0, 0, 0, 0};
      advance<false>(stream, scout, end_bit);
      ends[thread] = scout.place;
    }
    __syncthreads();
    moved = thread > 0 && guess < end_bit && ends[thread - 1] != start;
    if (moved) start = ends[thread - 1];
  } while (__syncthreads_or(moved));

  const Sums blocks = prefix_sum(scout.block);
  Cursor cursor{start, interval.start_block + blocks.before, prefix_sum(scout.luma).before,
                prefix_sum(scout.blue).before, prefix_sum(scout.red).before};
  if (interval.start_block + blocks.total < interval.end_block) return false;
  if (cursor.block >= interval.end_block) return true;
  return advance<true>(stream, cursor, end_bit, interval.end_block) &&
         cursor.place.bit <= interval.end_bit;
}

extern "C" __global__ void __launch_bounds__(MAX_STREAM_THREADS)
    entropy(const Job* jobs, const File* files, Header* headers) {
  __shared__ HuffmanTable tables[2 * MAX_COMPONENTS];
  __shared__ u8 unzigzag[BLOCK_VALUES];
  const Job& job = jobs[blockIdx.x];
  Header& header = headers[job.image];
  if (header.status != OK) return;
  if (threadIdx.x < BLOCK_VALUES) unzigzag[threadIdx.x] = UNZIGZAG[threadIdx.x];
  build_tables(tables, header, files[job.image].device);

  u32 components = 0;
  for (int slot = 0; slot < header.blocks_per_mcu; slot++) {
    components |= component_of(header, slot) << 2 * slot;
  }
  const Stream stream{tables,
                      unzigzag,
                      job.words,
                      job.blocks,
                      (u32)header.blocks_per_mcu,
                      (u32)header.mcus_across,
                      components,
                      (u32)job.x.mcu_start,
                      (u32)job.y.mcu_start,
                      (u32)job.x.mcu_count,
                      (u32)job.y.mcu_count};

  const u32 first_mcu = stream.crop_top * stream.mcus_across + stream.crop_left;
  const u32 end_mcu = first_mcu + (stream.crop_down - 1) * stream.mcus_across + stream.crop_across;
  const u32 length = header.mcus_per_interval;
  const int first = first_mcu / length, last = (end_mcu - 1) / length;
  const auto interval = [&](int i) {
    return Interval{i ? job.interval_ends[i - 1] : 0, job.interval_ends[i],
                    i * length * stream.blocks_per_mcu,
                    min((i + 1) * length, end_mcu) * stream.blocks_per_mcu};
  };

  bool sound = true;
  if (last - first + 1 >= MANY_INTERVALS) {
    for (int i = first + threadIdx.x; i <= last; i += blockDim.x) {
      sound &= decode_alone(stream, interval(i));
    }
  } else {
    for (int i = first; i <= last; i++) sound &= decode_together(stream, interval(i));
  }
  if (!sound) header.status = BAD_CODE;
}
