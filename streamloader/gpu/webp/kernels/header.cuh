// Walks a WebP's chunks. It accepts only one lossy picture without alpha, and its metadata.
#pragma once
#include "../../decode/kernels/metadata.cuh"
#include "macroblock.cuh"

// One thread reads a whole stream, so a larger picture would hold up its group for too long.
constexpr int MAX_WEBP_BYTES = 1 << 19, MAX_MACROBLOCKS = 1 << 15;

namespace vp8 {

constexpr int RIFF_HEAD_BYTES = 12, CHUNK_NAME_BYTES = 4, CHUNK_HEAD_BYTES = 8;
constexpr int FEATURES_BYTES = 10, FRAME_HEAD_BYTES = 10;
enum Feature : int { HAS_XMP = 4, HAS_EXIF = 8, HAS_PROFILE = 32 };

__device__ inline u32 little_endian(const u8* bytes, int count) {
  u32 value = 0;
  for (int i = 0; i < count; i++) value |= (u32)bytes[i] << 8 * i;
  return value;
}

// The bytes of a frame's first partition, which follows its head.
__device__ inline int count_mode_bytes(const u8* frame) { return little_endian(frame, 3) >> 5; }

// The frame that read_webp_header found.
__device__ inline Segment frame_of(File file, const Header& header) {
  const u8* const frame = file.device + header.scan;
  return {frame, header.scan, (int)little_endian(frame - sizeof(u32), sizeof(u32))};
}

// If the next chunk has that name and is whole, gives its body and moves `rest` past it.
__device__ inline Segment take_chunk(Segment& rest, const char (&name)[CHUNK_NAME_BYTES + 1]) {
  if (rest.size < CHUNK_HEAD_BYTES || !rest.has(name)) return {};
  const Segment body = rest.from(CHUNK_HEAD_BYTES);
  const i64 size = little_endian(rest.data + CHUNK_NAME_BYTES, sizeof(u32));
  if (size + size % 2 > body.size) return {};
  rest = body.from(size + size % 2);
  return {body.data, body.offset, (int)size};
}

__device__ inline Status read_frame_head(Segment frame, Header& header) {
  // A key frame that is shown, in one of the four profiles.
  constexpr int KIND_BITS = 0b11001, SHOWN_KEY_FRAME = 0b10000, SIDE_BITS = 0x3FFF;
  if (frame.size < FRAME_HEAD_BYTES || !frame.has("\x9D\x01\x2A", 3)) return BAD_HEADER;
  if ((frame.data[0] & KIND_BITS) != SHOWN_KEY_FRAME) return BAD_HEADER;
  if (count_mode_bytes(frame.data) > frame.size - FRAME_HEAD_BYTES) return BAD_HEADER;
  header.kind = WEBP;
  header.scan = frame.offset;
  header.width = little_endian(frame.data + 6, 2) & SIDE_BITS;
  header.height = little_endian(frame.data + 8, 2) & SIDE_BITS;
  header.mcus_across = divide_up(header.width, LUMA_SIDE);
  header.mcus_down = divide_up(header.height, LUMA_SIDE);
  const int count = count_macroblocks(header);
  // Each takes more than two bits, so a small file cannot make us allocate for a large image.
  if (!count || count > 4 * count_mode_bytes(frame.data)) return BAD_HEADER;
  return count > MAX_MACROBLOCKS ? UNSUPPORTED : OK;
}

}  // namespace vp8

__device__ inline bool has_webp_signature(File file) {
  const Segment whole{file.device, 0, (int)file.size};
  return whole.has("RIFF") && whole.has("WEBP", 8);
}

__device__ Status read_webp_header(File file, bool turns, Header& header) {
  if (file.size > MAX_WEBP_BYTES) return UNSUPPORTED;
  if (vp8::little_endian(file.device + 4, 4) != file.size - 8) return BAD_HEADER;
  Segment rest = Segment{file.device, 0, (int)file.size}.from(vp8::RIFF_HEAD_BYTES);
  const Segment extended = vp8::take_chunk(rest, "VP8X");
  if (extended.data && extended.size != vp8::FEATURES_BYTES) return BAD_HEADER;
  const int features = extended.data ? extended.data[0] : 0;
  if (features & ~(vp8::HAS_PROFILE | vp8::HAS_EXIF | vp8::HAS_XMP)) return UNSUPPORTED;
  if (features & vp8::HAS_PROFILE) vp8::take_chunk(rest, "ICCP");
  const Segment frame = vp8::take_chunk(rest, "VP8 ");
  Segment exif = features & vp8::HAS_EXIF ? vp8::take_chunk(rest, "EXIF") : Segment{};
  Segment xmp = features & vp8::HAS_XMP ? vp8::take_chunk(rest, "XMP ") : Segment{};
  if (rest.size) return UNSUPPORTED;
  if (const Status status = vp8::read_frame_head(frame, header); status != OK) return status;
  if (extended.data && ((int)vp8::little_endian(extended.data + 4, 3) + 1 != header.width ||
                        (int)vp8::little_endian(extended.data + 7, 3) + 1 != header.height)) {
    return BAD_HEADER;
  }
  if (exif.has("Exif\0\0")) exif = exif.from(6);
  if (!turns) exif = xmp = {};
  return orient(exif, xmp, header);
}
