// Decodes a clip with NVDEC in one call, without the GIL, and copies out only the wanted frames.
//
// Making a decoder takes far longer than a clip does, so one is kept, and reconfigured for each new
// size. A parser is cheap, and each run of packets gets a new one, which leaves nothing to flush.
// Whatever is not just as expected fails the clip, which the CPU then decodes.
#include <Python.h>
#include <dlfcn.h>
#include <unistd.h>

#include "cuvid.h"

enum { UNWANTED = -1, DISPLAY_DELAY = 4, MAX_SURFACES = 32, MAPPED_SURFACES = 2 };
enum { MAX_NAPS = 500 };  // for one frame

static Driver driver;

typedef struct {  // PACKET in records.py
  int32_t size, starts_run, turn, slot;
} Packet;

typedef struct {
  int codec, depth;
  Abilities abilities;
  void* handle;
  unsigned width, height, max_width, max_height, surfaces;
  int is_status_stale;  // a frame stayed in progress for all its naps
} Decoder;

// Packets that begin at a keyframe, on their way through a parser.
typedef struct {
  Decoder* decoder;
  int width, height;  // of the frames that are expected
  uint64_t frames;
  void* stream;
  int nap;  // in microseconds
  const Packet* packets;
  int count, decoded, shown, has_failed;
  int left, top;                // of the frame within its surface
  int packet_in[MAX_SURFACES];  // whose frame each surface holds
} Run;

static void destroy(Decoder* decoder) {
  if (decoder->handle) driver.cuvidDestroyDecoder(decoder->handle);
  decoder->handle = NULL;
}

static int is_able(Decoder* decoder, unsigned width, unsigned height) {
  Abilities* can = &decoder->abilities;
  if (!can->codec) {
    *can = (Abilities){decoder->codec, CHROMA_420, decoder->depth - 8};
    if (driver.cuvidGetDecoderCaps(can)) can->is_supported = 0;
  }
  return can->is_supported && width >= can->min_width && height >= can->min_height &&
         width <= can->max_width && height <= can->max_height &&
         width * height / 256 <= can->max_blocks;
}

// Makes a decoder for this size, and if it can, for all that the last one was for.
static int create(Decoder* decoder, unsigned width, unsigned height, unsigned surfaces) {
  destroy(decoder);
  decoder->max_width = Py_MAX(decoder->max_width, width);
  decoder->max_height = Py_MAX(decoder->max_height, height);
  if (!is_able(decoder, decoder->max_width, decoder->max_height)) {
    decoder->max_width = width;
    decoder->max_height = height;
  }
  decoder->surfaces = Py_MAX(decoder->surfaces, surfaces);
  Creation creation = {.width = width,
                       .height = height,
                       .surfaces = decoder->surfaces,
                       .codec = decoder->codec,
                       .chroma = CHROMA_420,
                       .flags = PREFER_ENGINES,
                       .depth_minus_8 = decoder->depth - 8,
                       .max_width = decoder->max_width,
                       .max_height = decoder->max_height,
                       .shown = {0, 0, width, height},
                       .surface_format = decoder->depth == 8 ? SURFACE_NV12 : SURFACE_P016,
                       .target_width = width,
                       .target_height = height,
                       .mapped_surfaces = MAPPED_SURFACES};
  if (driver.cuvidCreateDecoder(&decoder->handle, &creation)) decoder->handle = NULL;
  return decoder->handle != NULL;
}

// The output is the whole coded picture, so that nothing is ever scaled.
static int prepare(Decoder* decoder, unsigned width, unsigned height, unsigned surfaces) {
  if (!is_able(decoder, width, height)) return 0;
  int is_ready = decoder->handle && width <= decoder->max_width && height <= decoder->max_height &&
                 surfaces <= decoder->surfaces;
  if (is_ready && (width != decoder->width || height != decoder->height)) {
    Reconfiguration next = {width, height, width, height, decoder->surfaces};
    next.shown = (Rectangle){0, 0, width, height};
    is_ready = !driver.cuvidReconfigureDecoder(decoder->handle, &next);
  }
  decoder->width = width;
  decoder->height = height;
  return is_ready || create(decoder, width, height, surfaces);
}

// The parser's callbacks give 0 for a failure, which it does not always pass on.
static int fail(Run* run) {
  run->has_failed = 1;
  return 0;
}

static int on_format(void* user, Format* format) {
  Run* run = user;
  const int extra_depth = run->decoder->depth - 8;
  const unsigned surfaces = format->least_surfaces + DISPLAY_DELAY;
  if (run->has_failed || run->decoded || format->chroma != CHROMA_420 ||
      format->luma_depth_minus_8 != extra_depth || format->chroma_depth_minus_8 != extra_depth ||
      format->right - format->left != run->width || format->bottom - format->top != run->height ||
      format->left < 0 || (unsigned)format->right > format->width || format->top < 0 ||
      (unsigned)format->bottom > format->height || surfaces > MAX_SURFACES ||
      (format->width | format->height | format->left | format->top) & 1 ||
      !prepare(run->decoder, format->width, format->height, surfaces)) {
    return fail(run);
  }
  run->left = format->left;
  run->top = format->top;
  return surfaces;
}

static int on_picture(void* user, Picture* picture) {
  Run* run = user;
  if (run->has_failed || !run->decoder->handle || picture->is_field ||
      (unsigned)picture->surface >= MAX_SURFACES || (!run->decoded && !picture->is_intra) ||
      driver.cuvidDecodePicture(run->decoder->handle, picture)) {
    return fail(run);
  }
  run->packet_in[picture->surface] = run->decoded++;
  return 1;
}

// VP9's packets are in the order of display, and may hold hidden frames or show an old one.
static const Packet* packet_shown(Run* run, int surface) {
  const int number = run->decoder->codec == CODEC_VP9 ? run->shown : run->packet_in[surface];
  return number < run->count && run->packets[number].turn == run->shown++ ? run->packets + number
                                                                          : NULL;
}

// The driver has no status for VP9.
static int status_of(const Run* run, int surface) {
  Status status = {0};
  return driver.cuvidGetDecodeStatus(run->decoder->handle, surface, &status) ? 0 : status.status;
}

// Sleeps while the engine works on a frame. Mapping it would wait too, but may spin.
static int status_after_naps(const Run* run, int surface) {
  Decoder* decoder = run->decoder;
  int status = status_of(run, surface);
  for (int naps = 1; status == STATUS_IN_PROGRESS && run->nap && !decoder->is_status_stale;
       naps++) {
    usleep(run->nap);
    status = status_of(run, surface);
    decoder->is_status_stale = naps == MAX_NAPS;
  }
  return status;
}

static int copy_out(const Run* run, uint64_t surface, unsigned pitch, int slot) {
  const size_t sample_bytes = run->decoder->depth == 8 ? 1 : 2, row = run->width * sample_bytes;
  const uint64_t frame = run->frames + slot * (row * run->height * 3 / 2);
  const Copy luma = {
      {run->left * sample_bytes, run->top, DEVICE_MEMORY, NULL, surface, NULL, pitch},
      {0, 0, DEVICE_MEMORY, NULL, frame, NULL, row},
      row,
      run->height};
  Copy chroma = luma;
  chroma.from.y = run->decoder->height + run->top / 2;
  chroma.to.y = run->height;
  chroma.rows = run->height / 2;
  return !driver.cuMemcpy2DAsync_v2(&luma, run->stream) &&
         !driver.cuMemcpy2DAsync_v2(&chroma, run->stream);
}

static int on_display(void* user, Display* display) {
  Run* run = user;
  const int surface = display->surface;
  if (run->has_failed || !run->decoded || (unsigned)surface >= MAX_SURFACES) return fail(run);
  const Packet* packet = packet_shown(run, surface);
  if (!packet) return fail(run);
  // Damage in a frame that is not wanted spreads to those that are.
  int status = status_after_naps(run, surface);
  if (packet->slot != UNWANTED || status == STATUS_IN_PROGRESS) {
    Mapping mapping = {.is_progressive = 1, .stream = run->stream};
    uint64_t mapped;
    unsigned pitch;
    if (driver.cuvidMapVideoFrame64(run->decoder->handle, surface, &mapped, &pitch, &mapping)) {
      return fail(run);
    }
    // Mapping may only queue its wait.
    if (status == STATUS_IN_PROGRESS && driver.cuStreamSynchronize(run->stream)) fail(run);
    status = status_of(run, surface);
    // The next frame is mapped on the same stream, and so only after the copy.
    if (packet->slot != UNWANTED && !copy_out(run, mapped, pitch, packet->slot)) fail(run);
    if (driver.cuvidUnmapVideoFrame64(run->decoder->handle, mapped)) fail(run);
  }
  const int is_sound = status == STATUS_SUCCESS || (!status && run->decoder->codec == CODEC_VP9);
  return run->has_failed || !is_sound ? fail(run) : 1;
}

static int decode_run(Run* run, const uint8_t* content) {
  Parsing parsing = {.codec = run->decoder->codec,
                     .surfaces = 1,  // until `on_format` says
                     .display_delay = DISPLAY_DELAY,
                     .user = run,
                     .on_format = on_format,
                     .on_picture = on_picture,
                     .on_display = on_display};
  void* parser;
  if (driver.cuvidCreateVideoParser(&parser, &parsing)) return 0;
  for (int at = 0; at < run->count && !run->has_failed; content += run->packets[at++].size) {
    Input input = {END_OF_PICTURE, run->packets[at].size, content};
    if (driver.cuvidParseVideoData(parser, &input)) fail(run);
  }
  Input end = {END_OF_STREAM};
  if (driver.cuvidParseVideoData(parser, &end)) fail(run);
  driver.cuvidDestroyVideoParser(parser);
  return !run->has_failed && run->shown == run->count;
}

static int decode_runs(Run clip, const uint8_t* content, Py_ssize_t size) {
  for (int first = 0; first < clip.count;) {
    Run run = clip;
    Py_ssize_t run_bytes = 0;
    run.packets += first;
    run.count = 0;
    do run_bytes += run.packets[run.count++].size;
    while (first + run.count < clip.count && !run.packets[run.count].starts_run);
    if (run_bytes > size || !decode_run(&run, content)) return 0;
    first += run.count;
    content += run_bytes;
    size -= run_bytes;
  }
  return 1;
}

static PyObject* decode(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Run clip = {0};
  PyObject* capsule;
  Py_buffer content, packets;
  unsigned long long frames, stream;
  if (!PyArg_ParseTuple(arguments, "O(ii)y*y*KKi", &capsule, &clip.width, &clip.height, &content,
                        &packets, &frames, &stream, &clip.nap)) {
    return NULL;
  }
  int is_done = 0;
  if ((clip.decoder = PyCapsule_GetPointer(capsule, NULL))) {
    clip.frames = frames;
    clip.stream = (void*)(uintptr_t)stream;
    clip.packets = packets.buf;
    clip.count = packets.len / sizeof(Packet);
    PyThreadState* state = PyEval_SaveThread();
    is_done = decode_runs(clip, content.buf, content.len);
    PyEval_RestoreThread(state);
  }
  PyBuffer_Release(&content);
  PyBuffer_Release(&packets);
  return clip.decoder ? PyBool_FromLong(is_done) : NULL;
}

static void free_decoder(PyObject* capsule) { PyMem_Free(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject* new_decoder(PyObject* Py_UNUSED(module), PyObject* arguments) {
  int codec, depth;
  if (!PyArg_ParseTuple(arguments, "ii", &codec, &depth)) return NULL;
  Decoder* decoder = PyMem_Malloc(sizeof(Decoder));
  if (!decoder) return PyErr_NoMemory();
  *decoder = (Decoder){codec, depth};
  return PyCapsule_New(decoder, NULL, free_decoder);
}

// It needs the card's context current, so it is not left to the capsule's end.
static PyObject* close_decoder(PyObject* Py_UNUSED(module), PyObject* capsule) {
  Decoder* decoder = PyCapsule_GetPointer(capsule, NULL);
  if (!decoder) return NULL;
  PyThreadState* state = PyEval_SaveThread();
  destroy(decoder);
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

static PyObject* load(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(nothing)) {
  void* cuda = dlopen("libcuda.so.1", RTLD_NOW);
  void* cuvid = cuda ? dlopen("libnvcuvid.so.1", RTLD_NOW) : NULL;
#define FIND(library, name) (driver.name = dlsym(library, #name))
  return PyBool_FromLong(cuvid && FIND(cuvid, cuvidGetDecoderCaps) &&
                         FIND(cuvid, cuvidCreateDecoder) && FIND(cuvid, cuvidReconfigureDecoder) &&
                         FIND(cuvid, cuvidDestroyDecoder) && FIND(cuvid, cuvidCreateVideoParser) &&
                         FIND(cuvid, cuvidParseVideoData) && FIND(cuvid, cuvidDestroyVideoParser) &&
                         FIND(cuvid, cuvidDecodePicture) && FIND(cuvid, cuvidGetDecodeStatus) &&
                         FIND(cuvid, cuvidMapVideoFrame64) && FIND(cuvid, cuvidUnmapVideoFrame64) &&
                         FIND(cuda, cuMemcpy2DAsync_v2) && FIND(cuda, cuStreamSynchronize));
}

static PyMethodDef methods[] = {{"load", load, METH_NOARGS, NULL},
                                {"decoder", new_decoder, METH_VARARGS, NULL},
                                {"decode", decode, METH_VARARGS, NULL},
                                {"close", close_decoder, METH_O, NULL},
                                {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_nvdec", .m_methods = methods};

PyMODINIT_FUNC PyInit__nvdec(void) { return PyModuleDef_Init(&definition); }
