// Copies stretches of memory into Python objects or one buffer. copies.py does the same in Python.
#include <Python.h>
#include <stdint.h>
#include <string.h>

enum { LINE = 64, LINES_AHEAD = 16, ROWS_AHEAD = 4 };

// Shuffled rows are far apart, and each would be waited for.
static void prefetch(const int64_t* starts, const int64_t* lengths, Py_ssize_t row) {
  for (int64_t at = 0; at < Py_MIN(lengths[row], LINE * LINES_AHEAD); at += LINE) {
    __builtin_prefetch((const char*)(intptr_t)(starts[row] + at));
  }
}

static PyObject* copy(int64_t address, int64_t length, const char* errors) {
  Py_ssize_t size = Py_MAX(length, 0);
  const char* start = size ? (const char*)(intptr_t)address : "";
  return errors ? PyUnicode_DecodeUTF8(start, size, errors)
                : PyBytes_FromStringAndSize(start, size);
}

static PyObject* copies(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Py_buffer addresses, sizes;
  const char* errors;  // NULL for bytes
  if (!PyArg_ParseTuple(arguments, "y*y*z", &addresses, &sizes, &errors)) return NULL;
  const int64_t *starts = addresses.buf, *lengths = sizes.buf;
  Py_ssize_t count = Py_MIN(addresses.len, sizes.len) / sizeof(int64_t);
  PyObject* list = PyList_New(count);
  for (Py_ssize_t row = 0; list && row < count; row++) {
    if (row + ROWS_AHEAD < count) prefetch(starts, lengths, row + ROWS_AHEAD);
    PyObject* item = copy(starts[row], lengths[row], errors);
    if (item) {
      PyList_SET_ITEM(list, row, item);
    } else {
      Py_CLEAR(list);
    }
  }
  PyBuffer_Release(&addresses);
  PyBuffer_Release(&sizes);
  return list;
}

static PyObject* map_copies(PyObject* Py_UNUSED(module), PyObject* arguments) {
  PyObject *function, *results;
  Py_buffer addresses, sizes;
  if (!PyArg_ParseTuple(arguments, "Oy*y*O!", &function, &addresses, &sizes, &PyList_Type,
                        &results)) {
    return NULL;
  }
  const int64_t *starts = addresses.buf, *lengths = sizes.buf;
  Py_ssize_t count = Py_MIN(addresses.len, sizes.len) / sizeof(int64_t);
  int failed = 0;
  for (Py_ssize_t row = 0; !failed && row < count; row++) {
    if (row + ROWS_AHEAD < count) prefetch(starts, lengths, row + ROWS_AHEAD);
    PyObject* item = copy(starts[row], lengths[row], NULL);
    PyObject* result = item ? PyObject_CallOneArg(function, item) : NULL;
    failed = !result || PyList_Append(results, result);
    Py_XDECREF(item);
    Py_XDECREF(result);
  }
  PyBuffer_Release(&addresses);
  PyBuffer_Release(&sizes);
  return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject* copy_into(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Py_buffer destination, addresses, sizes;
  if (!PyArg_ParseTuple(arguments, "w*y*y*", &destination, &addresses, &sizes)) return NULL;
  const int64_t *starts = addresses.buf, *lengths = sizes.buf;
  Py_ssize_t count = Py_MIN(addresses.len, sizes.len) / sizeof(int64_t), row = 0, end = 0;
  PyThreadState* state = PyEval_SaveThread();
  for (; row < count && (uint64_t)lengths[row] <= (uint64_t)(destination.len - end); row++) {
    memcpy((char*)destination.buf + end, (const char*)(intptr_t)starts[row], lengths[row]);
    end += lengths[row];
  }
  PyEval_RestoreThread(state);
  PyBuffer_Release(&destination);
  PyBuffer_Release(&addresses);
  PyBuffer_Release(&sizes);
  return row < count ? PyErr_Format(PyExc_ValueError, "They do not fit.") : PyLong_FromSsize_t(end);
}

static PyMethodDef methods[] = {{"copy_into", copy_into, METH_VARARGS, NULL},
                                {"copies", copies, METH_VARARGS, NULL},
                                {"map_copies", map_copies, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_copies", .m_methods = methods};

PyMODINIT_FUNC PyInit__copies(void) { return PyModuleDef_Init(&definition); }
