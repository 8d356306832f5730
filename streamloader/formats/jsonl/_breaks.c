// Finds line breaks. lines.py does the same with numpy, which makes a flag for every byte.
#include <Python.h>
#include <stdint.h>
#include <string.h>

enum { FIRST_ROOM = 4096 };  // lines

static PyObject* line_ends(PyObject* Py_UNUSED(module), PyObject* part) {
  Py_buffer data;
  if (PyObject_GetBuffer(part, &data, PyBUF_SIMPLE)) return NULL;
  const char *first = data.buf, *last = first + data.len, *at = first;
  Py_ssize_t count = 0, room = FIRST_ROOM;
  PyObject* ends = PyBytes_FromStringAndSize(NULL, room * sizeof(int64_t));
  while (ends && (at = memchr(at, '\n', last - at))) {
    if (count == room && _PyBytes_Resize(&ends, (room *= 2) * sizeof(int64_t))) break;
    ((int64_t*)PyBytes_AS_STRING(ends))[count++] = ++at - first;
  }
  PyBuffer_Release(&data);
  return !ends || _PyBytes_Resize(&ends, count * sizeof(int64_t)) ? NULL : ends;
}

static PyMethodDef methods[] = {{"line_ends", line_ends, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_breaks", .m_methods = methods};

PyMODINIT_FUNC PyInit__breaks(void) { return PyModuleDef_Init(&definition); }
