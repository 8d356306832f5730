/* Streams training batches to a C or C++ program. docs/c-api.md is the guide.
 *
 * Any function may be called from any thread. One that fails returns a negative status, and
 * sl_last_error() says why. A `stream` is a cudaStream_t; NULL is the default stream. */
#ifndef STREAMLOADER_H_
#define STREAMLOADER_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  SL_OK = 0,
  SL_END = 1,           /* of an epoch */
  SL_ERROR = -1,        /* a bad argument, an error in a stage, and all else */
  SL_DATA_ERROR = -2,   /* the bytes are wrong */
  SL_STORAGE_ERROR = -3 /* the bytes could not be had */
} sl_status;

enum { SL_HOST = -1 };        /* a device; the others are CUDA's numbers */
enum { SL_TRUST = 1 };        /* for sl_create: allows functions, pipe: URLs and pickles */
enum { SL_NON_BLOCKING = 1 }; /* for copies: returns once the copy is queued */

typedef struct sl_loader sl_loader;

/* Contiguous, in C order. Text is uint8, with a NUL after it that `size` does not count. */
typedef struct {
  const void* data;  /* NULL for a member that the sample lacks */
  size_t size;       /* in bytes */
  const char* dtype; /* numpy's name for it, such as "uint8", "int64" or "float16" */
  const int64_t* shape;
  int ndim;
  int device;
} sl_array;

/* A column. Either `array` is all of it, or `list` has an array for each sample. Then `array` has
 * the dtype "list" and no data. Both ways, array.shape[0] counts the samples. Bytes, text, keys
 * and JSON values, as their text, are lists. */
typedef struct {
  const char* name;
  sl_array array;
  const sl_array* list;
} sl_output;

/* It and all that it points to are ready to read, and last until sl_release, even past sl_delete.
 */
typedef struct {
  size_t count;
  const sl_output* outputs;
} sl_batch;

/* Opens the pipeline that `json` describes. `flags` is 0 or SL_TRUST. The loader uses each device's
 * primary context, as the CUDA runtime does. */
sl_status sl_create(const char* json, unsigned flags, sl_loader** loader);

/* Stops the loader and waits for that. A thread in sl_next gets an error. NULL is allowed. */
void sl_delete(sl_loader* loader);

/* The batches in an epoch. An error where that cannot be known. */
sl_status sl_length(sl_loader* loader, int64_t* batches);

/* Waits for a batch. After SL_END or an error, the next call begins the next epoch. */
sl_status sl_next(sl_loader* loader, const sl_batch** batch);

/* Makes the next sl_next begin `epoch`. A state just loaded within that epoch is kept. */
sl_status sl_set_epoch(sl_loader* loader, int64_t epoch);

/* The position after the batches given so far, as JSON. The caller must free() it. */
sl_status sl_save_state(sl_loader* loader, char** state);

/* Makes the next sl_next give the batch that followed `state`. */
sl_status sl_load_state(sl_loader* loader, const char* state);

/* The output called `name`, or NULL. */
const sl_output* sl_find(const sl_batch* batch, const char* name);

/* Copies an output into `size` bytes of the caller's, on `device`. `flags` is 0 or
 * SL_NON_BLOCKING, with which the stream must outlive the batch. Either way the batch may be
 * released at once. A copy from host memory always blocks. */
sl_status sl_copy(const sl_batch* batch, const char* name, void* destination, size_t size,
                  int device, void* stream, unsigned flags);

/* The same, with a destination and its size for each of `count` samples. It serves lists too. */
sl_status sl_copy_samples(const sl_batch* batch, const char* name, void* const* destinations,
                          const size_t* sizes, size_t count, int device, void* stream,
                          unsigned flags);

/* Keeps the batch's device memory from reuse until `stream` has done the work queued by the time
 * of sl_release. The stream must exist until then. The default stream needs no such call. */
sl_status sl_record_stream(const sl_batch* batch, void* stream);

/* NULL is allowed. */
void sl_release(const sl_batch* batch);

/* The calling thread's last failure, or "". It lasts until that thread's next. */
const char* sl_last_error(void);

#ifdef __cplusplus
}
#endif

#endif /* STREAMLOADER_H_ */
