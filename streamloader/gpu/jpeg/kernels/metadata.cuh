// What Pillow makes of EXIF and XMP: it may turn the picture upright, or refuse the file.
#pragma once
#include "records.cuh"
#include "segment.cuh"

enum TiffTag : u32 { TAG_ORIENTATION = 0x0112, TAG_X_RESOLUTION = 0x011A };
enum TiffType : u32 { TYPE_BYTE = 1, TYPE_TEXT = 2, TYPE_SHORT = 3, TYPE_LONG = 4, TYPE_RAW = 7 };

__device__ inline bool turns(u32 orientation) { return orientation >= 2 && orientation <= 8; }

// After its name, the segment is a TIFF file. Only its first directory matters.
__device__ inline Status read_exif(Segment segment, bool upright_only) {
  constexpr int NAME_BYTES = 6, HEADER_BYTES = 8, ENTRY_BYTES = 12;
  const u8* tiff = segment.data + NAME_BYTES;
  const int size = segment.size - NAME_BYTES;
  if (size == 0) return OK;
  const bool big_endian = segment.has("MM\0*", NAME_BYTES);
  if (size < HEADER_BYTES || !(big_endian || segment.has("II*\0", NAME_BYTES))) return BAD_HEADER;
  const auto number = [&](int at, int bytes) {
    u32 value = 0;
    for (int i = 0; i < bytes; i++) {
      value = value << 8 | tiff[at + (big_endian ? i : bytes - 1 - i)];
    }
    return value;
  };

  const u32 directory = number(4, 4);
  if (directory > (u32)size - 2) return BAD_HEADER;
  const int start = directory + 2, end = start + number(directory, 2) * ENTRY_BYTES;
  if (end > size) return BAD_HEADER;
  for (int entry = start; entry < end; entry += ENTRY_BYTES) {
    const u32 tag = number(entry, 2), type = number(entry + 2, 2);
    // Pillow takes such a resolution for a pair of numbers, and fails to open the file if it is
    // short.
    if (tag == TAG_X_RESOLUTION && (type == TYPE_BYTE || type == TYPE_TEXT || type == TYPE_RAW)) {
      return BAD_HEADER;
    }
    if (tag == TAG_ORIENTATION && upright_only) {
      if (number(entry + 4, 4) != 1 || (type != TYPE_SHORT && type != TYPE_LONG)) return BAD_HEADER;
      if (turns(number(entry + 8, type == TYPE_SHORT ? 2 : 4))) return TURNED;
    }
  }
  return OK;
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
