// Finds the values in uncompressed pages of plain byte arrays.
//
// `walk` passes only what is plainly right, with no null and no checksum. pages.py judges the rest.
#include <Python.h>

#include "cursor.h"

// Parquet's numbers for kinds of page, encodings and fields of a page's header.
enum { DATA_PAGE = 0, DATA_PAGE_V2 = 3, PLAIN = 0 };
enum { TYPE = 1, UNPACKED_SIZE = 2, SIZE = 3, CRC = 4, V1 = 5, V2 = 8, FIELDS = 9 };
enum { COUNT = 1, V1_ENCODING = 2, V2_NULLS = 2, V2_ENCODING = 4, V2_LEVEL_BYTES = 5 };
enum { LINE = 64, LINES_AHEAD = 6, AHEAD = 2048 };
enum { ABSENT = -1, DEEPEST = 2 };

typedef struct {
  int64_t address, size, rows, depth;
} Run;

static uint64_t length(Cursor* c) {
  uint64_t value = 0;
  for (int shift = 0; shift < 32; shift += 8) value |= next_byte(c) << shift;
  return value;
}

// Notes a struct's integers in `fields`, and those of the last struct within it in the next row.
// Such a struct itself is noted as 0.
static void read_struct(Cursor* c, int64_t fields[][FIELDS], int deeper) {
  for (int field = 0; field < FIELDS; field++) fields[0][field] = ABSENT;
  for (uint64_t head, number = 0; !c->is_bad && (head = next_byte(c));) {
    uint64_t kind = head & 15;
    int64_t value = 0;
    number += head >> 4;
    if (kind >= I16 && kind <= I64) {
      value = integer(c);
    } else if (kind == BINARY) {
      skip(c, varint(c));
    } else if (kind == STRUCT && deeper) {
      read_struct(c, fields + 1, deeper - 1);
    } else {
      c->is_bad |= kind != YES && kind != NO;
    }
    c->is_bad |= head < 16;
    if (number < FIELDS) fields[0][number] = value;
  }
}

// Whether a page of version 1 begins with one run of `count` levels, all of which are `depth`.
static int passes_levels(Cursor* page, int64_t count, int64_t depth) {
  uint64_t size = length(page);
  Cursor levels = *page;
  skip(page, size);
  levels.end = page->at;
  return varint(&levels) == (uint64_t)count * 2 && next_byte(&levels) == (uint64_t)depth &&
         !levels.is_bad;
}

// Writes the address and the size of each of a run's values.
static int passes(Run run, int64_t* out) {
  const uint8_t* start = (const uint8_t*)(intptr_t)run.address;
  Cursor c = {start, start + run.size, 0};
  while (c.at < c.end) {
    // Zeros, since a damaged header may have a number in the place of its struct.
    int64_t fields[DEEPEST + 1][FIELDS] = {{0}}, *header = fields[0], *own = fields[1];
    read_struct(&c, fields, DEEPEST);
    Cursor page = c;
    skip(&c, header[SIZE]);
    page.end = c.at;
    int is_v2 = header[TYPE] == DATA_PAGE_V2;
    if (c.is_bad || header[CRC] != ABSENT || (!is_v2 && header[TYPE] != DATA_PAGE)) return 0;
    if (header[is_v2 ? V2 : V1] == ABSENT || header[is_v2 ? V1 : V2] != ABSENT) return 0;
    if (header[UNPACKED_SIZE] != header[SIZE]) return 0;
    int64_t count = own[COUNT];
    if (count < 0 || count > run.rows || own[is_v2 ? V2_ENCODING : V1_ENCODING] != PLAIN) return 0;
    if (is_v2 ? own[V2_NULLS] != 0 : run.depth && !passes_levels(&page, count, run.depth)) return 0;
    if (is_v2) skip(&page, own[V2_LEVEL_BYTES]);
    for (run.rows -= count; count--; out += 2) {
      out[1] = length(&page);
      out[0] = (intptr_t)page.at;
      skip(&page, out[1]);
    }
    if (page.is_bad || page.at != page.end) return 0;
  }
  return !run.rows;
}

static PyObject* walk(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Py_buffer given, values, doubts;
  if (!PyArg_ParseTuple(arguments, "y*w*w*", &given, &values, &doubts)) return NULL;
  const Run* runs = given.buf;
  int64_t *out = values.buf, left = values.len / (2 * sizeof(int64_t));
  int fits = given.len == doubts.len * (Py_ssize_t)sizeof(Run);
  PyThreadState* state = PyEval_SaveThread();
  for (Py_ssize_t n = 0; fits && n < doubts.len; n++) {
    fits = runs[n].size >= 0 && runs[n].rows >= 0 && runs[n].rows <= left;
    if (!fits) break;
    ((uint8_t*)doubts.buf)[n] = !passes(runs[n], out);
    out += 2 * runs[n].rows, left -= runs[n].rows;
  }
  PyEval_RestoreThread(state);
  PyBuffer_Release(&given);
  PyBuffer_Release(&values);
  PyBuffer_Release(&doubts);
  if (fits) Py_RETURN_NONE;
  return PyErr_Format(PyExc_ValueError, "The arrays are not of the same runs.");
}

static PyObject* value_ends(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Py_buffer values, out;
  if (!PyArg_ParseTuple(arguments, "y*w*", &values, &out)) return NULL;
  const uint8_t* start = values.buf;
  int64_t *ends = out.buf, at = 0;
  Py_ssize_t count = 0;
  for (; count < out.len / (Py_ssize_t)sizeof(int64_t) && at + 4 <= values.len; count++) {
    const uint8_t* size = start + at;
    // Each length would be waited for, since it tells where the next one is.
    for (int line = 0; line < LINES_AHEAD; line++) __builtin_prefetch(size + AHEAD + line * LINE);
    ends[count] = at += 4 + (size[0] | size[1] << 8 | size[2] << 16 | (int64_t)size[3] << 24);
  }
  PyBuffer_Release(&values);
  PyBuffer_Release(&out);
  return PyLong_FromSsize_t(count);
}

static PyMethodDef methods[] = {{"walk", walk, METH_VARARGS, NULL},
                                {"value_ends", value_ends, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_pages", .m_methods = methods};

PyMODINIT_FUNC PyInit__pages(void) { return PyModuleDef_Init(&definition); }
