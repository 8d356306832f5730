// Decodes the Huffman stream into the coefficients of the MCUs that the crop needs.
//
// Nothing in a stream says where a code starts, but a decoder that starts at a wrong bit soon falls
// into step with the right one (Weissenberger and Schmidt, arXiv 2111.09219). So each thread scouts
// a stretch from a guess, and again from where its neighbour ended, until no start moves. The first
// thread's start is right, so then all are. A last pass checks every code and writes the values.
//
// Damage that lies wholly after the crop, or in another restart interval, is not looked for:
// libjpeg gives the same pixels inside the crop, and no error.
#include "coefficients.cuh"
#include "huffman.cuh"
#include "prefix_sum.cuh"
#include "records.cuh"

constexpr u32 MIN_STRETCH_BITS = 1024;  // a shorter one rarely falls into step
constexpr u32 MAX_GUESS_BITS = 4096;    // a longer one nearly always has
constexpr int MANY_INTERVALS = 4;       // from here on, a thread each beats scouting them in turn

using LargeTable = HuffmanTable<6, 1024>;

// Fills tables[2 * component + is_ac]. The whole block must call it.
__device__ inline void build_tables(LargeTable* tables, const Header& header, const u8* file) {
  const int count = 2 * header.components;
  if ((int)threadIdx.x < count) {
    const Component& component = header.component[threadIdx.x / 2];
    const bool is_ac = threadIdx.x % 2;
    tables[threadIdx.x].define(file + (is_ac ? component.ac_table : component.dc_table), is_ac);
  }
  __syncthreads();
  for (int table = 0; table < count; table++) tables[table].fill();
  __syncthreads();
}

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

  // How many blocks have had their first coefficient.
  __device__ u32 begun() const { return block + (place.coefficient != 0); }
};

// What every thread of an image needs.
struct Stream {
  const LargeTable* tables;
  const u8* unzigzag;
  const u32* words;
  Kept kept;
  u32 blocks_per_mcu, mcus_across;
  u32 components;  // two bits for each slot

  __device__ u32 component(u32 slot) const { return components >> 2 * slot & 3; }

  __device__ Symbol look_up(Place place, u32 bits) const {
    return tables[2 * component(place.slot) + (place.coefficient != 0)].look_up(bits);
  }

  // Moves past a symbol. True if that ends an MCU.
  __device__ bool pass(Symbol symbol, Cursor& cursor) const {
    Place& place = cursor.place;
    place.bit += symbol.bits();
    place.coefficient += symbol.stride();
    const bool ends_block = place.coefficient >= BLOCK_VALUES;
    if (ends_block) place.coefficient = 0;
    cursor.block += ends_block;
    place.slot += ends_block;
    const bool ends_mcu = place.slot == blocks_per_mcu;
    if (ends_mcu) place.slot = 0;
    return ends_mcu;
  }
};

// Passes the symbols that start before `end_bit`, and counts blocks. Most of the time goes here.
__device__ inline Cursor scout(const Stream& stream, Place start, u32 end_bit) {
  Cursor cursor{start, 0};
  if (start.bit >= end_bit) return cursor;
  BitReader reader(stream.words, start.bit);
  do {
    const Symbol symbol = stream.look_up(cursor.place, reader.peek());
    stream.pass(symbol, cursor);
    reader.skip(symbol.bits());
  } while (cursor.place.bit < end_bit);
  return cursor;
}

// Likewise, but it stops at `end_block` too, and stores the coefficients. False on meeting anything
// that a sound stream cannot hold.
__device__ __forceinline__ bool decode(const Stream& stream, Cursor& cursor, Levels& levels,
                                       u32 end_bit, u32 end_block) {
  const Place& place = cursor.place;
  if (place.bit >= end_bit || cursor.block >= end_block) return true;
  BitReader reader(stream.words, place.bit);
  const u32 mcu = cursor.block / stream.blocks_per_mcu;
  u32 column = mcu % stream.mcus_across, row = mcu / stream.mcus_across;
  short* out = stream.kept.mcu(column, row);
  do {
    const u32 bits = reader.peek();
    const Symbol symbol = stream.look_up(place, bits);
    const u32 size = symbol.size(), index = place.coefficient + symbol.stride() - 1;
    if (symbol.stride() == Symbol::INVALID || (size && index >= BLOCK_VALUES)) return false;
    u32 value = symbol.value(bits);
    if (index == 0) value = levels.add(stream.component(place.slot), value);
    if (out && value) out[place.slot * BLOCK_VALUES + stream.unzigzag[index]] = value;
    reader.skip(symbol.bits());
    if (stream.pass(symbol, cursor)) {
      if (cursor.block >= end_block) break;
      if (++column == stream.mcus_across) column = 0, row++;
      out = stream.kept.mcu(column, row);
    }
  } while (place.bit < end_bit);
  return true;
}

// Adds `levels` to the DC values of some blocks.
__device__ inline void lift(const Stream& stream, Levels levels, u32 block, u32 end_block) {
  for (; block < end_block; block++) {
    const u32 mcu = block / stream.blocks_per_mcu, slot = block % stream.blocks_per_mcu;
    if (short* out = stream.kept.mcu(mcu % stream.mcus_across, mcu / stream.mcus_across)) {
      out[slot * BLOCK_VALUES] += levels.add(stream.component(slot), 0);
    }
  }
}

// A restart interval's bits, and its blocks as far as the crop's last MCU.
struct Interval {
  u32 start_bit, end_bit, start_block, end_block;
};

__device__ bool decode_alone(const Stream& stream, Interval interval) {
  Cursor cursor{{interval.start_bit, 0, 0}, interval.start_block};
  Levels levels{};
  return decode(stream, cursor, levels, interval.end_bit, interval.end_block) &&
         cursor.block == interval.end_block && cursor.place.bit <= interval.end_bit;
}

// The whole block must call it. The interval is sound if every thread returns true.
__device__ bool decode_together(const Stream& stream, Interval interval) {
  __shared__ Place ends[MAX_STREAM_THREADS];
  const u32 thread = threadIdx.x, bits = interval.end_bit - interval.start_bit;
  const u32 stretch = max(bits / blockDim.x + 1, MIN_STRETCH_BITS);
  const u32 start_bit = interval.start_bit + min(thread * stretch, bits);
  const u32 end_bit = min(start_bit + stretch, interval.end_bit);

  Place start{end_bit - min(end_bit - start_bit, MAX_GUESS_BITS), 0, 0};
  Cursor scouted{};
  bool moved = true;
  do {
    if (moved) {
      scouted = scout(stream, start, end_bit);
      ends[thread] = scouted.place;
    }
    __syncthreads();
    const Place handed = thread ? ends[thread - 1] : Place{start_bit, 0, 0};
    moved = start_bit < end_bit && handed != start;
    if (moved) start = handed;
  } while (__syncthreads_or(moved));

  // DC values are steps from the last, so each thread counts from 0 and is then set right.
  const Sums blocks = prefix_sum(scouted.block);
  Cursor cursor{start, interval.start_block + blocks.before};
  const u32 first = cursor.begun();
  const bool is_past_crop = cursor.block >= interval.end_block;
  Levels own{};
  const bool sound = decode(stream, cursor, own, end_bit, interval.end_block);
  const Levels before{prefix_sum(own.luma).before, prefix_sum(own.blue).before,
                      prefix_sum(own.red).before};
  lift(stream, before, first, cursor.begun());
  if (interval.start_block + blocks.total < interval.end_block) return false;
  return is_past_crop || (sound && cursor.place.bit <= interval.end_bit);
}

extern "C" __global__ void __launch_bounds__(MAX_STREAM_THREADS)
    entropy(const Job* jobs, const File* files, Header* headers) {
  __shared__ LargeTable tables[2 * MAX_COMPONENTS];
  __shared__ u8 unzigzag[BLOCK_VALUES];
  const Job& job = jobs[blockIdx.x];
  Header& header = headers[job.image];
  if (header.status != OK || header.is_progressive) return;
  if (threadIdx.x < BLOCK_VALUES) unzigzag[threadIdx.x] = UNZIGZAG[threadIdx.x];
  build_tables(tables, header, files[job.image].device);

  u32 components = 0;
  for (int slot = 0; slot < header.blocks_per_mcu; slot++) {
    components |= component_of(header, slot) << 2 * slot;
  }
  const Kept kept(job, header);
  const Stream stream{
      tables, unzigzag, job.words, kept, kept.blocks_per_mcu, (u32)header.mcus_across, components};

  const u32 first_mcu = kept.top * stream.mcus_across + kept.left;
  const u32 end_mcu = first_mcu + (kept.down - 1) * stream.mcus_across + kept.across;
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
