// Passes a footer whose column chunks are all plainly sound. vetting.py judges the rest.
#include <Python.h>

#include "cursor.h"

// Fields of FileMetaData, RowGroup, ColumnChunk, ColumnMetaData and SizeStatistics.
enum { ROW_GROUPS = 4, COLUMNS = 1, METADATA = 3, ENCRYPTION = 8 };
enum { TYPE = 1, CODEC = 4, SIZES = 16, VALUE_BYTES = 1, REPETITIONS = 2, DEFINITIONS = 3 };
enum { CODECS = 8, BYTE_ARRAY = 6 };

typedef struct {
  int64_t type, repetitions, definitions;
} Leaf;

// Each of these passes one struct, and marks the cursor as bad unless that is sound.
static void vet_sizes(Cursor* c, Leaf leaf) {
  uint64_t number = 0;
  for (int kind, items; (kind = next_field(c, &number)); skip_value(c, kind, 0)) {
    c->is_bad |= number == VALUE_BYTES && leaf.type != BYTE_ARRAY;
    if (number != REPETITIONS && number != DEFINITIONS) continue;
    Cursor ahead = *c;
    int64_t length = begin_list(&ahead, &items);
    c->is_bad |= length && length != (number == REPETITIONS ? leaf.repetitions : leaf.definitions);
    c->is_bad |= kind != LIST || (length && items != I64);
  }
}

static void vet_metadata(Cursor* c, Leaf leaf) {
  uint64_t number = 0;
  int64_t type = -1, codec = -1;
  for (int kind; (kind = next_field(c, &number));) {
    if (number == TYPE && kind == I32) {
      type = integer(c);
    } else if (number == CODEC && kind == I32) {
      codec = integer(c);
    } else if (number == SIZES && kind == STRUCT) {
      vet_sizes(c, leaf);
    } else {
      skip_value(c, kind, 0);
    }
  }
  c->is_bad |= type != leaf.type || codec < 0 || codec >= CODECS;
}

// Moves on to the value of a struct's field, or to the struct's end if it has none of that kind.
static int find(Cursor* c, uint64_t* number, uint64_t wanted, int wanted_kind) {
  for (int kind; (kind = next_field(c, number)); skip_value(c, kind, 0))
    if (*number == wanted && kind == wanted_kind) return 1;
  return 0;
}

static void vet_chunk(Cursor* c, Leaf leaf) {
  uint64_t number = 0;
  c->is_bad |= !find(c, &number, METADATA, STRUCT);
  vet_metadata(c, leaf);
  c->is_bad |= find(c, &number, ENCRYPTION, STRUCT);
}

static void vet_group(Cursor* c, const Leaf* leaves, uint64_t count) {
  int kind;
  for (uint64_t number = 0; find(c, &number, COLUMNS, LIST);) {
    c->is_bad |= begin_list(c, &kind) != count || kind != STRUCT;
    for (uint64_t leaf = 0; leaf < count && !c->is_bad; leaf++) vet_chunk(c, leaves[leaf]);
  }
}

static PyObject* passes(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Py_buffer footer, leaves;
  if (!PyArg_ParseTuple(arguments, "y*y*", &footer, &leaves)) return NULL;
  Cursor c = {footer.buf, (const uint8_t*)footer.buf + footer.len, 0};
  int kind;
  for (uint64_t number = 0; find(&c, &number, ROW_GROUPS, LIST);)
    for (uint64_t groups = begin_list(&c, &kind); groups && !c.is_bad; groups--)
      vet_group(&c, leaves.buf, leaves.len / sizeof(Leaf));
  PyBuffer_Release(&footer);
  PyBuffer_Release(&leaves);
  return PyBool_FromLong(!c.is_bad);
}

static PyMethodDef methods[] = {{"passes", passes, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_vetting", .m_methods = methods};

PyMODINIT_FUNC PyInit__vetting(void) { return PyModuleDef_Init(&definition); }
