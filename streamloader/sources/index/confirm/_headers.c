// Holds members against the tar headers before them, where they lie in memory.
//
// It passes only what is plainly right, and the tar parser judges the rest. headers.py has the
// arguments' meaning, and does the same for short names with numpy.
#include <Python.h>

#include "../../../formats/archives/tar_header.h"

enum { LINE = 64, ROWS_AHEAD = 4 };

// The last path among PAX records. It has no start if there is none.
static Text pax_path(Text records) {
  Text path = {NULL, 0};
  for (Text record; (record = take_record(&records)).start;)
    if (begins(record, "path=")) path = after(record, strlen("path="));
  return path;
}

// The name in a GNU or PAX header that ends at `header`, and lies in the `room` before it.
static Text extended_name(Bytes header, int64_t room) {
  for (int64_t body = BLOCK; body + BLOCK <= room; body += BLOCK) {
    Bytes extended = header - body - BLOCK;
    int64_t size = octal(extended + SIZE, SIZE_BYTES);
    if (size <= body - BLOCK || size > body || !checksum_holds(extended)) continue;
    if (extended[KIND] == 'L') return text_in(header - body, size);
    if (extended[KIND] == 'x') return pax_path((Text){header - body, size});
  }
  return (Text){NULL, 0};
}

// Whether `name` is `key`, a dot and one of `extensions`, each of which ends with a NUL.
static int is_named(Text name, Text key, Text extensions) {
  int64_t size = name.size - key.size - 1;
  if (size < 0 || name.start[key.size] != '.' || memcmp(name.start, key.start, key.size)) return 0;
  Bytes own = name.start + key.size + 1, end = extensions.start + extensions.size;
  for (Bytes one = extensions.start; one < end; one += strlen((const char*)one) + 1) {
    int64_t at = 0;
    while (at < size && one[at] && Py_TOLOWER(own[at]) == one[at]) at++;
    if (at == size && !one[at]) return 1;
  }
  return 0;
}

static Text key_of(Text name) {
  int64_t dot = name.size;
  for (int64_t at = name.size - 1; at >= 0 && name.start[at] != '/'; at--)
    if (name.start[at] == '.') dot = at;
  return (Text){name.start, dot};
}

// An empty `key` becomes the one that the header has. `room` is what may be read before `header`.
static int describes(Bytes header, int64_t room, int64_t size, Text* key, Text extensions) {
  int is_file = header[KIND] == '0' || header[KIND] == 0 || header[KIND] == '7';
  if (!is_file || stated_size(header) != size) return 0;
  unsigned char joined[JOINED_BYTES];
  Text name = name_in(header, joined);
  int may_be_cut = !memchr(header, 0, NAME_BYTES);
  if (!key->size && !may_be_cut && name.start != joined) *key = key_of(name);
  if (!may_be_cut && is_named(name, *key, extensions)) return 1;
  Text extended = extended_name(header, room);
  return is_named(extended.start ? extended : name, *key, extensions);
}

typedef struct {
  const int64_t *bases, *offsets, *places, *sizes, *last_headers;
  Bytes keys;
  Py_ssize_t rows, columns, key_width, lead;
} Members;

// Headers lie far apart, and waiting for each in turn would cost more than all the checks.
static void prefetch(const Members* m, Py_ssize_t row) {
  for (Py_ssize_t at = row * m->columns; at < (row + 1) * m->columns; at++)
    for (int line = LINE; m->sizes[at] >= 0 && line <= BLOCK; line += LINE)
      __builtin_prefetch((Bytes)(m->bases[row] + m->offsets[at] - line));
}

static void find_doubts(const Members* m, const Text* extensions, char* doubts) {
  for (Py_ssize_t row = 0; row < m->rows; row++) {
    if (row + ROWS_AHEAD < m->rows) prefetch(m, row + ROWS_AHEAD);
    Text key = text_in(m->keys + row * m->key_width, m->key_width);
    for (Py_ssize_t column = 0, at = row * m->columns; column < m->columns; column++, at++) {
      int64_t size = m->sizes[at], place = m->places[at], end = padded(size);
      if (size < 0) continue;
      Bytes data = (Bytes)(m->bases[row] + m->offsets[at]);
      int64_t room = Py_MIN(place, m->lead) - BLOCK;
      doubts[at] = room < 0 || !describes(data - BLOCK, room, size, &key, extensions[column]) ||
                   (size && place + end <= m->last_headers[row] && !data[end] && !data[size - 1]);
    }
  }
}

static PyObject* doubt(PyObject* Py_UNUSED(module), PyObject* arguments) {
  enum { BASES, OFFSETS, PLACES, SIZES, LAST_HEADERS, KEYS, EXTENSIONS, DOUBTS, COUNT };
  Py_buffer b[COUNT];
  Members m;
  if (!PyArg_ParseTuple(arguments, "y*y*y*y*y*y*y*nw*", &b[BASES], &b[OFFSETS], &b[PLACES],
                        &b[SIZES], &b[LAST_HEADERS], &b[KEYS], &b[EXTENSIONS], &m.lead,
                        &b[DOUBTS])) {
    return NULL;
  }
  m.rows = b[BASES].len / sizeof(int64_t);
  m.columns = m.rows ? b[DOUBTS].len / m.rows : 0;
  Py_ssize_t table = m.rows * m.columns * sizeof(int64_t);
  int fits = b[OFFSETS].len == table && b[PLACES].len == table && b[SIZES].len == table &&
             b[LAST_HEADERS].len == b[BASES].len;
  Text* extensions = PyMem_New(Text, m.columns);
  if (fits && table && extensions) {
    m.bases = b[BASES].buf, m.offsets = b[OFFSETS].buf, m.places = b[PLACES].buf;
    m.sizes = b[SIZES].buf, m.last_headers = b[LAST_HEADERS].buf, m.keys = b[KEYS].buf;
    m.key_width = b[KEYS].len / m.rows;
    // Each column's list ends with a slash, which no extension has.
    Bytes next = b[EXTENSIONS].buf, end = next + b[EXTENSIONS].len;
    for (Py_ssize_t column = 0; fits && column < m.columns; column++) {
      Bytes slash = memchr(next, '/', end - next);
      fits = slash && (slash == next || !slash[-1]);
      if (fits) extensions[column] = (Text){next, slash - next}, next = slash + 1;
    }
    PyThreadState* state = PyEval_SaveThread();
    if (fits) find_doubts(&m, extensions, b[DOUBTS].buf);
    PyEval_RestoreThread(state);
  }
  for (int at = 0; at < COUNT; at++) PyBuffer_Release(&b[at]);
  if (!extensions) return PyErr_NoMemory();
  PyMem_Free(extensions);
  if (fits) Py_RETURN_NONE;
  return PyErr_Format(PyExc_ValueError, "The arrays are not of one table.");
}

static PyMethodDef methods[] = {{"doubt", doubt, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_headers", .m_methods = methods};

PyMODINIT_FUNC PyInit__headers(void) { return PyModuleDef_Init(&definition); }
