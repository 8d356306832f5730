// Groups a tar's plain members into runs, as TarScanner and Grouper would.
//
// It stops at anything that is not plainly a file with an ordinary name, and they judge that.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tar_header.h"

enum { MOST_EXTENDED = 2 * BLOCK, MOST_MEMBERS = 1024 };

typedef struct {
  Text name;
  int64_t key_size, start, offset, size;
  unsigned char joined[JOINED_BYTES];  // may hold its name
} Member;

// Whether PAX records are sound, and change nothing that matters but the `name`.
static int read_pax(Text records, Text* name) {
  while (records.size) {
    Text record = take_record(&records);
    if (!record.start || begins(record, "GNU.")) return 0;
    if (begins(record, "size=") || begins(record, "linkpath=")) return 0;
    if (begins(record, "path=")) *name = after(record, strlen("path="));
  }
  return 1;
}

// Where the extension's dot is; or -1 if there is none, or the name may be clutter.
static int64_t key_size(Text name) {
  int64_t dot = -1, base = 0;
  for (int64_t at = 0; at < name.size; at++) {
    char letter = name.start[at];
    if (!letter || (at == base && begins(after(name, at), "__"))) return -1;
    if (letter == '/') base = at + 1, dot = -1;
    if (letter == '.' && dot < 0) dot = at;
  }
  for (int64_t at = dot + 1; at < name.size; at++)
    if (name.start[at] & 0x80) return -1;
  return dot > base ? dot : -1;
}

// Whether the headers from `at` on are those of a plain member.
static int read_member(Text data, int64_t at, Member* member) {
  member->start = at, member->name = (Text){NULL, 0};
  if (at + BLOCK > data.size) return 0;
  Bytes header = data.start + at;
  int64_t size = stated_size(header);
  if (header[KIND] == 'x' || header[KIND] == 'L') {
    at += BLOCK + padded(size);
    if (size < 0 || size > MOST_EXTENDED || at + BLOCK > data.size) return 0;
    Bytes body = header + BLOCK;
    if (header[KIND] == 'L') member->name = text_in(body, size);
    if (header[KIND] == 'x' && !read_pax((Text){body, size}, &member->name)) return 0;
    size = stated_size(header = data.start + at);
  }
  if (size < 0 || (header[KIND] != '0' && header[KIND])) return 0;
  if (!member->name.start) member->name = name_in(header, member->joined);
  member->offset = at + BLOCK, member->size = size, member->key_size = key_size(member->name);
  return member->key_size >= 0;
}

static int has_key(const Member* member, PyObject* key) {
  return PyBytes_Check(key) && PyBytes_GET_SIZE(key) == member->key_size &&
         !memcmp(PyBytes_AS_STRING(key), member->name.start, member->key_size);
}

// Puts a member among those of its run. Gives 1; or 0 if it may not go there, and -1 on an error.
static int add(const Member* member, int64_t base, PyObject* members) {
  if (PyDict_GET_SIZE(members) >= MOST_MEMBERS) return 0;
  int64_t size = member->name.size - member->key_size - 1;
  PyObject* extension = PyUnicode_New(size, 0x7f);
  for (int64_t at = 0; extension && at < size; at++)
    PyUnicode_1BYTE_DATA(extension)[at] = Py_TOLOWER(member->name.start[member->key_size + 1 + at]);
  PyObject* span = Py_BuildValue("LL", (long long)(base + member->offset), (long long)member->size);
  PyObject* there = extension && span ? PyDict_SetDefault(members, extension, span) : NULL;
  int outcome = there ? there == span : -1;
  Py_XDECREF(extension);
  Py_XDECREF(span);
  return outcome;
}

static PyObject* runs(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Py_buffer buffer;
  Py_ssize_t at, base;
  PyObject *key, *members;  // of the latest run; borrowed
  if (!PyArg_ParseTuple(arguments, "y*nnOO!", &buffer, &at, &base, &key, &PyDict_Type, &members)) {
    return NULL;
  }
  Text data = {buffer.buf, at < 0 ? 0 : buffer.len};
  Member both[2], *member = both, *last = NULL;
  PyObject *found = PyList_New(0), *result = NULL;
  int outcome = found ? 1 : -1;
  while (outcome > 0 && read_member(data, Py_MAX(at, 0), member)) {
    if (!has_key(member, key)) {
      PyObject* run = Py_BuildValue("y#LN", member->name.start, (Py_ssize_t)member->key_size,
                                    (long long)(base + member->start), PyDict_New());
      outcome = run && !PyList_Append(found, run) ? 1 : -1;
      if (outcome > 0) key = PyTuple_GET_ITEM(run, 0), members = PyTuple_GET_ITEM(run, 2);
      Py_XDECREF(run);
    }
    if (outcome > 0 && (outcome = add(member, base, members)) > 0) {
      at = member->offset + padded(member->size);
      last = member, member = both + (member == both);
    }
  }
  if (outcome >= 0 && last) {
    result = Py_BuildValue("Oy#LLL", found, last->name.start, (Py_ssize_t)last->name.size,
                           (long long)(base + last->start), (long long)(base + last->offset),
                           (long long)last->size);
  } else if (outcome >= 0) {
    result = Py_NewRef(Py_None);
  }
  Py_XDECREF(found);
  PyBuffer_Release(&buffer);
  return result;
}

static PyMethodDef methods[] = {{"runs", runs, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_plain", .m_methods = methods};

PyMODINIT_FUNC PyInit__plain(void) { return PyModuleDef_Init(&definition); }
