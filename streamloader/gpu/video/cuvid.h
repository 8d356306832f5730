// What `_nvdec.c` uses of libnvcuvid and libcuda, whose headers need not be installed.
// The layouts are those of NVIDIA's Video Codec SDK, which has kept them since version 9.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { CODEC_VP9 = 10, CHROMA_420 = 1, SURFACE_NV12 = 0, SURFACE_P016 = 1, PREFER_ENGINES = 4 };
enum { END_OF_STREAM = 1, END_OF_PICTURE = 8 };
enum { STATUS_IN_PROGRESS = 1, STATUS_SUCCESS = 2 };
enum { DEVICE_MEMORY = 2 };

typedef struct {
  short left, top, right, bottom;
} Rectangle;

typedef struct {  // CUVIDEOFORMAT, up to what is read
  int codec;
  unsigned rate[2];
  uint8_t is_progressive, luma_depth_minus_8, chroma_depth_minus_8, least_surfaces;
  unsigned width, height;
  int left, top, right, bottom;
  int chroma;
} Format;

typedef struct {  // CUVIDPICPARAMS, likewise
  int width_in_blocks, height_in_blocks, surface, is_field, is_bottom_field, is_second_field;
  unsigned size;
  const uint8_t* content;
  unsigned slices;
  const unsigned* slice_offsets;
  int is_reference, is_intra;
} Picture;

typedef struct {  // CUVIDPARSERDISPINFO, likewise
  int surface, is_progressive, is_top_field_first;
} Display;

typedef struct {  // CUVIDDECODECAPS
  int codec, chroma;
  unsigned depth_minus_8, reserved[3];
  uint8_t is_supported, engines;
  uint16_t surface_formats;
  unsigned max_width, max_height, max_blocks;
  uint16_t min_width, min_height;
  unsigned rest[11];
} Abilities;

typedef struct {  // CUVIDDECODECREATEINFO
  unsigned long width, height, surfaces;
  int codec, chroma;
  unsigned long flags, depth_minus_8, is_intra_only, max_width, max_height, reserved;
  Rectangle shown;
  int surface_format, deinterlacing;
  unsigned long target_width, target_height, mapped_surfaces;
  void* lock;
  Rectangle target;
  unsigned long rest[5];
} Creation;

typedef struct {  // CUVIDRECONFIGUREDECODERINFO
  unsigned width, height, target_width, target_height, surfaces, reserved[12];
  Rectangle shown, target;
  unsigned rest[11];
} Reconfiguration;

typedef struct {  // CUVIDPARSERPARAMS
  int codec;
  unsigned surfaces, clock_rate, error_threshold, display_delay, reserved[5];
  void* user;
  int (*on_format)(void*, Format*);
  int (*on_picture)(void*, Picture*);
  int (*on_display)(void*, Display*);
  void* rest[8];
} Parsing;

typedef struct {  // CUVIDSOURCEDATAPACKET
  unsigned long flags, size;
  const uint8_t* content;
  long long time;
} Input;

typedef struct {  // CUVIDPROCPARAMS
  int is_progressive, is_second_field, is_top_field_first, is_unpaired;
  uint64_t reserved[5];
  void* stream;
  uint64_t rest[25];
} Mapping;

typedef struct {  // CUVIDGETDECODESTATUS
  int status;
  unsigned reserved[31];
  void* rest[8];
} Status;

typedef struct {  // a half of CUDA_MEMCPY2D
  size_t x, y;
  int memory;
  const void* host;
  uint64_t device;
  void* array;
  size_t pitch;
} Plane;

typedef struct {  // CUDA_MEMCPY2D
  Plane from, to;
  size_t row_bytes, rows;
} Copy;

// Each gives 0 if it succeeds.
typedef struct {
  int (*cuvidGetDecoderCaps)(Abilities*);
  int (*cuvidCreateDecoder)(void**, Creation*);
  int (*cuvidReconfigureDecoder)(void*, Reconfiguration*);
  int (*cuvidDestroyDecoder)(void*);
  int (*cuvidCreateVideoParser)(void**, Parsing*);
  int (*cuvidParseVideoData)(void*, Input*);
  int (*cuvidDestroyVideoParser)(void*);
  int (*cuvidDecodePicture)(void*, Picture*);
  int (*cuvidGetDecodeStatus)(void*, int, Status*);
  int (*cuvidMapVideoFrame64)(void*, int, uint64_t*, unsigned*, Mapping*);
  int (*cuvidUnmapVideoFrame64)(void*, uint64_t);
  int (*cuMemcpy2DAsync_v2)(const Copy*, void*);
  int (*cuStreamSynchronize)(void*);
} Driver;
