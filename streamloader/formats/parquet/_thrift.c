// Reads a struct of Thrift's compact protocol. thrift.py does the same in Python.
#include <Python.h>

#include "cursor.h"

enum { LONG_LIST = 15, DEEPEST = 32 };

// These give a new reference, or NULL with an exception. Without `wanted` they give None.
static PyObject* read_value(Cursor* c, int kind, PyObject* wanted, int depth);

static PyObject* read_fields(Cursor* c, PyObject* wanted, int depth) {
  PyObject* fields = wanted ? PyDict_New() : Py_NewRef(Py_None);
  for (uint64_t head, number = 0; fields && !c->is_bad && (head = next_byte(c));) {
    int kind = head & 15;
    number = head > 15 ? number + (head >> 4) : (uint64_t)integer(c);
    PyObject* key = PyLong_FromLongLong(number);
    PyObject* inner = key && wanted ? PyDict_GetItem(wanted, key) : NULL;
    int is_flag = kind == YES || kind == NO;
    PyObject* value = is_flag ? PyBool_FromLong(kind == YES) : read_value(c, kind, inner, depth);
    if (!key || !value || (inner && PyDict_SetItem(fields, key, value))) Py_CLEAR(fields);
    Py_XDECREF(key);
    Py_XDECREF(value);
  }
  return fields;
}

static PyObject* read_items(Cursor* c, PyObject* wanted, int depth) {
  PyObject* items = wanted ? PyList_New(0) : Py_NewRef(Py_None);
  uint64_t head = next_byte(c), count = head >> 4 == LONG_LIST ? varint(c) : head >> 4;
  for (; items && !c->is_bad && count; count--) {
    PyObject* item = read_value(c, head & 15, wanted, depth);
    if (!item || (wanted && PyList_Append(items, item))) Py_CLEAR(items);
    Py_XDECREF(item);
  }
  return items;
}

static PyObject* read_value(Cursor* c, int kind, PyObject* wanted, int depth) {
  if (kind >= I16 && kind <= I64) {
    int64_t value = integer(c);
    if (wanted) return PyLong_FromLongLong(value);
  } else if (kind == STRUCT || kind == LIST || kind == SET) {
    c->is_bad |= depth == DEEPEST;
    return (kind == STRUCT ? read_fields : read_items)(c, wanted, depth + 1);
  } else if (kind == BINARY) {
    skip(c, varint(c));
  } else {
    c->is_bad |= kind != YES && kind != NO && kind != BYTE && kind != DOUBLE;
    skip(c, kind == DOUBLE ? sizeof(double) : 1);
  }
  Py_RETURN_NONE;
}

static PyObject* read_struct(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Py_buffer data;
  Py_ssize_t at;
  PyObject* wanted;
  if (!PyArg_ParseTuple(arguments, "y*nO!", &data, &at, &PyDict_Type, &wanted)) return NULL;
  const uint8_t* start = data.buf;
  Cursor c = {start, start + data.len, 0};
  skip(&c, at);
  PyObject* fields = read_fields(&c, wanted, 0);
  at = c.at - start;
  PyBuffer_Release(&data);
  if (!fields) return NULL;
  if (!c.is_bad) return Py_BuildValue("Nn", fields, at);
  Py_DECREF(fields);
  return PyErr_Format(PyExc_IndexError, "The struct has no end.");
}

static PyMethodDef methods[] = {{"read_struct", read_struct, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_thrift", .m_methods = methods};

PyMODINIT_FUNC PyInit__thrift(void) { return PyModuleDef_Init(&definition); }
