// Reads a struct of Thrift's compact protocol. thrift.py does the same in Python.
#include <Python.h>

#include "cursor.h"

// These give a new reference, or NULL with an exception.
static PyObject* read_value(Cursor* c, int kind, PyObject* wanted, int depth);

static PyObject* read_fields(Cursor* c, PyObject* wanted, int depth) {
  PyObject* fields = PyDict_New();
  uint64_t number = 0;
  for (int kind; fields && !c->is_bad && (kind = next_field(c, &number));) {
    PyObject* key = PyLong_FromLongLong(number);
    PyObject* inner = key ? PyDict_GetItem(wanted, key) : NULL;
    PyObject* value = inner ? read_value(c, kind, inner, depth) : NULL;
    if (!inner) skip_value(c, kind, depth);
    if (!key || (inner && (!value || PyDict_SetItem(fields, key, value)))) Py_CLEAR(fields);
    Py_XDECREF(key);
    Py_XDECREF(value);
  }
  return fields;
}

static PyObject* read_items(Cursor* c, PyObject* wanted, int depth) {
  PyObject* items = PyList_New(0);
  int kind;
  for (uint64_t count = begin_list(c, &kind); items && !c->is_bad && count; count--) {
    PyObject* item = read_value(c, kind == YES || kind == NO ? BYTE : kind, wanted, depth);
    if (!item || PyList_Append(items, item)) Py_CLEAR(items);
    Py_XDECREF(item);
  }
  return items;
}

static PyObject* read_value(Cursor* c, int kind, PyObject* wanted, int depth) {
  if (kind == YES || kind == NO) return PyBool_FromLong(kind == YES);
  if (kind >= I16 && kind <= I64) return PyLong_FromLongLong(integer(c));
  if (kind == STRUCT || kind == LIST || kind == SET) {
    c->is_bad |= depth == DEEPEST_VALUE;
    return (kind == STRUCT ? read_fields : read_items)(c, wanted, depth + 1);
  }
  skip_value(c, kind, depth);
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
