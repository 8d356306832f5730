// Whether a file's metadata may make Pillow's exif_transpose turn or mirror it. Doubt counts as
// yes.
#pragma once
#include "records.cuh"
#include "segment.cuh"

__device__ inline bool turns(u32 orientation) { return orientation >= 2 && orientation <= 8; }

// After its name, the segment is a TIFF file, whose first directory may hold the orientation.
__device__ inline bool exif_may_turn(Segment segment) {
  constexpr int NAME_BYTES = 6, HEADER_BYTES = 8, ENTRY_BYTES = 12;
  constexpr u32 ORIENTATION_TAG = 0x0112, TYPE_SHORT = 3, TYPE_LONG = 4;
  const u8* tiff = segment.data + NAME_BYTES;
  const int size = segment.size - NAME_BYTES;
  const bool big_endian = segment.has("MM\0*", NAME_BYTES);
  if (size < HEADER_BYTES || !(big_endian || segment.has("II*\0", NAME_BYTES))) return true;
  const auto number = [&](int at, int bytes) {
    u32 value = 0;
    for (int i = 0; i < bytes; i++)
      value = value << 8 | tiff[at + (big_endian ? i : bytes - 1 - i)];
    return value;
  };

  const u32 directory = number(4, 4);
  if (directory > (u32)size - 2) return true;
  const int start = directory + 2, end = start + number(directory, 2) * ENTRY_BYTES;
  if (end > size) return true;
  for (int entry = start; entry < end; entry += ENTRY_BYTES) {
    if (number(entry, 2) != ORIENTATION_TAG) continue;
    const u32 type = number(entry + 2, 2), count = number(entry + 4, 4);
    if (count != 1 || (type != TYPE_SHORT && type != TYPE_LONG)) return true;
    if (turns(number(entry + 8, type == TYPE_SHORT ? 2 : 4))) return true;
  }
  return false;
}

// The orientation is one digit, as an attribute or as an element.
__device__ inline bool xmp_may_turn(Segment segment) {
  constexpr int NAME_BYTES = sizeof("tiff:Orientation") - 1;
  for (int at = 0; at < segment.size; at++) {
    if (!segment.has("tiff:Orientation", at)) continue;
    const int after = at + NAME_BYTES, digit = after + (segment.has("=\"", after) ? 2 : 1);
    if (digit < segment.size && turns(segment.data[digit] - '0')) return true;
  }
  return false;
}
