// Copies spans of memory past the processor's cache, which numpy has no way to ask for.
//
// A plain copy first reads each line that it is about to overwrite, and stalls at each new page of
// its source. Streaming stores spare it the one, and fetching a page ahead the other.
#include <Python.h>
#include <emmintrin.h>
#include <stdint.h>

enum { LINE = 64, AHEAD = 4096 };

static void copy_line(char* to, uintptr_t from) {
  _mm_prefetch((const char*)(from + AHEAD), _MM_HINT_T1);  // which never faults
  for (int at = 0; at < LINE; at += sizeof(__m128i)) {
    _mm_stream_si128((__m128i*)(to + at), _mm_loadu_si128((const __m128i*)(from + at)));
  }
}

// Its two halves at once, so that more lines are on their way. Four at once are slow on AMD's.
static void copy_span(char* to, uintptr_t from, int64_t size) {
  for (int64_t at = 0; at < size / 2; at += LINE) {
    copy_line(to + at, from + at);
    copy_line(to + size / 2 + at, from + size / 2 + at);
  }
}

typedef struct {
  const int64_t *ends, *shifts;
  Py_ssize_t count, size;
} Rows;

static void copy_rows(Rows rows, int64_t first, int64_t stop, char* out) {
  for (Py_ssize_t span = 0; first < stop; span++) {
    int64_t length = Py_MIN(rows.ends[span], stop) - first;
    if (length <= 0) continue;
    copy_span(out, (first + rows.shifts[span]) * rows.size, length * rows.size);
    first += length;
    out += length * rows.size;
  }
  _mm_sfence();  // or the device might read before the last stores have landed
}

static PyObject* copy(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Py_buffer ends, shifts, out;
  Py_ssize_t size, first, stop;
  if (!PyArg_ParseTuple(arguments, "y*y*nnnw*", &ends, &shifts, &size, &first, &stop, &out)) {
    return NULL;
  }
  Rows rows = {ends.buf, shifts.buf, ends.len / sizeof(int64_t), size};
  int fits = rows.count > 0 && stop <= rows.ends[rows.count - 1] && ends.len == shifts.len &&
             size > 0 && size % (2 * LINE) == 0 && (uintptr_t)out.buf % LINE == 0 && 0 <= first &&
             first <= stop && stop - first <= out.len / size;
  if (fits) {
    PyThreadState* state = PyEval_SaveThread();
    copy_rows(rows, first, stop, out.buf);
    PyEval_RestoreThread(state);
  }
  PyBuffer_Release(&ends);
  PyBuffer_Release(&shifts);
  PyBuffer_Release(&out);
  if (fits) Py_RETURN_NONE;
  return PyErr_Format(PyExc_ValueError, "The rows do not fit, or do not lie on whole lines.");
}

static PyMethodDef methods[] = {{"copy", copy, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_streaming",
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit__streaming(void) { return PyModuleDef_Init(&definition); }
