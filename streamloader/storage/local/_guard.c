// Keeps the process alive when a mapped file shrinks or its disk fails.
//
// Reading such a page is a SIGBUS. The handler lays zeros over the whole map and marks it, so the
// read goes on, whoever does it, and maps.py then refuses what was read. Any other SIGBUS is passed
// on to the handler that was there before, such as faulthandler's or PyTorch's.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

// Getting the GIL back costs more than this many calls of stat.
enum { MOST_WITH_GIL = 128 };

// What changes when a file does.
typedef struct {
  uint64_t inode, size;
  struct timespec modified, changed;
} Stamp;

typedef struct Watch {
  uintptr_t start;
  size_t size;
  atomic_bool faulted;
  struct Watch *previous, *next;
  Stamp trusted;  // the last that passed the check in maps.py
  char path[];
} Watch;

static Watch watches = {.previous = &watches, .next = &watches};

// The handler may take this lock, because no holder of it reads a map.
static atomic_flag is_locked = ATOMIC_FLAG_INIT;

static void lock(void) {
  while (atomic_flag_test_and_set(&is_locked)) continue;
}

static void unlock(void) { atomic_flag_clear(&is_locked); }

// Whether the address is in one of our maps, which can now be read to its end.
static int recover(uintptr_t address) {
  lock();
  Watch* watch = watches.next;
  while (watch != &watches && address - watch->start >= watch->size) watch = watch->next;
  int is_readable = 0;
  if (watch != &watches) {
    watch->faulted = 1;  // first, since other threads may read the zeros at once
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
    is_readable = mmap((void*)watch->start, watch->size, PROT_READ, flags, -1, 0) != MAP_FAILED;
  }
  unlock();
  return is_readable;
}

// Any other SIGBUS goes to the handler that ours displaced, by giving that its place back.
static void handle(siginfo_t* info, struct sigaction* displaced) {
  int error = errno;
  int is_fault = info->si_code >= BUS_ADRALN && info->si_code <= BUS_OBJERR;
  if (!is_fault || !recover((uintptr_t)info->si_addr)) {
    sigaction(SIGBUS, displaced, NULL);
    *displaced = (struct sigaction){.sa_handler = SIG_DFL};  // so that it cannot go in circles
    if (!is_fault) raise(SIGBUS);                            // a fault comes again by itself
  }
  errno = error;
}

// A handler that came after ours, such as faulthandler's, will in time put ours back. With two of
// them, each still knows what came before it.
static struct sigaction before_first, before_later;

static void first(int Py_UNUSED(number), siginfo_t* info, void* Py_UNUSED(context)) {
  handle(info, &before_first);
}

static void later(int Py_UNUSED(number), siginfo_t* info, void* Py_UNUSED(context)) {
  handle(info, &before_later);
}

static PyObject* arm(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(nothing)) {
  static int was_armed;
  struct sigaction now;
  if (watches.next == &watches) Py_RETURN_NONE;
  sigaction(SIGBUS, NULL, &now);
  if (now.sa_sigaction == first || now.sa_sigaction == later) Py_RETURN_NONE;
  int is_first = !was_armed || now.sa_handler == SIG_DFL;
  struct sigaction ours = {.sa_sigaction = is_first ? first : later,
                           .sa_flags = SA_SIGINFO | SA_ONSTACK};
  *(is_first ? &before_first : &before_later) = now;
  sigaction(SIGBUS, &ours, NULL);
  was_armed = 1;
  Py_RETURN_NONE;
}

static void take_out(Watch* watch) {
  lock();
  watch->previous->next = watch->next;
  watch->next->previous = watch->previous;
  watch->previous = watch->next = watch;
  unlock();
}

static void drop(PyObject* capsule) {
  Watch* watch = PyCapsule_GetPointer(capsule, NULL);
  take_out(watch);
  PyMem_Free(watch);
}

static PyObject* watch(PyObject* Py_UNUSED(module), PyObject* arguments) {
  unsigned long long start, size;
  const char* path;
  if (!PyArg_ParseTuple(arguments, "KKy", &start, &size, &path)) return NULL;
  Watch* watch = PyMem_Calloc(1, sizeof(Watch) + strlen(path) + 1);
  if (!watch) return PyErr_NoMemory();
  PyObject* capsule = PyCapsule_New(watch, NULL, drop);
  if (!capsule) {
    PyMem_Free(watch);
    return NULL;
  }
  watch->start = start;
  watch->size = size;
  watch->trusted.size = UINT64_MAX;  // which no file has
  strcpy(watch->path, path);
  lock();
  watch->previous = &watches;
  watch->next = watches.next;
  watch->next->previous = watches.next = watch;
  unlock();
  return capsule;
}

static PyObject* unwatch(PyObject* Py_UNUSED(module), PyObject* capsule) {
  Watch* watch = PyCapsule_GetPointer(capsule, NULL);
  if (!watch) return NULL;
  take_out(watch);
  Py_RETURN_NONE;
}

static PyObject* faulted(PyObject* Py_UNUSED(module), PyObject* capsule) {
  Watch* watch = PyCapsule_GetPointer(capsule, NULL);
  return watch ? PyBool_FromLong(watch->faulted) : NULL;
}

static Stamp stamp_of(const char* path) {
  struct stat status;
  if (stat(path, &status)) return (Stamp){0};
  return (Stamp){status.st_ino, status.st_size, status.st_mtim, status.st_ctim};
}

static PyObject* doubtful(PyObject* Py_UNUSED(module), PyObject* capsules) {
  Py_ssize_t count = PyList_Size(capsules);
  if (count < 0) return NULL;
  struct {
    Watch* watch;
    Stamp stamp;
  }* taken = PyMem_Calloc(count, sizeof(*taken));
  if (!taken) return PyErr_NoMemory();
  PyObject* found = PyList_New(0);
  for (Py_ssize_t at = 0; found && at < count; at++) {
    taken[at].watch = PyCapsule_GetPointer(PyList_GET_ITEM(capsules, at), NULL);
    if (!taken[at].watch) Py_CLEAR(found);
  }
  PyThreadState* state = count > MOST_WITH_GIL ? PyEval_SaveThread() : NULL;
  atomic_thread_fence(memory_order_acquire);  // the maps have been read before this
  for (Py_ssize_t at = 0; found && at < count; at++) {
    taken[at].stamp = stamp_of(taken[at].watch->path);
  }
  if (state) PyEval_RestoreThread(state);
  for (Py_ssize_t at = 0; found && at < count; at++) {
    Watch* watch = taken[at].watch;
    if (!watch->faulted && !memcmp(&taken[at].stamp, &watch->trusted, sizeof(Stamp))) continue;
    PyObject* pair = Py_BuildValue("ny#", at, &taken[at].stamp, (Py_ssize_t)sizeof(Stamp));
    if (!pair || PyList_Append(found, pair)) Py_CLEAR(found);
    Py_XDECREF(pair);
  }
  PyMem_Free(taken);
  return found;
}

static PyObject* trust(PyObject* Py_UNUSED(module), PyObject* arguments) {
  PyObject* capsule;
  const char* stamp;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(arguments, "Oy#", &capsule, &stamp, &size)) return NULL;
  Watch* watch = PyCapsule_GetPointer(capsule, NULL);
  if (!watch) return NULL;
  memcpy(&watch->trusted, stamp, Py_MIN((size_t)size, sizeof(Stamp)));
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"arm", arm, METH_NOARGS, NULL},
                                {"watch", watch, METH_VARARGS, NULL},
                                {"unwatch", unwatch, METH_O, NULL},
                                {"faulted", faulted, METH_O, NULL},
                                {"doubtful", doubtful, METH_O, NULL},
                                {"trust", trust, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_guard", .m_methods = methods};

PyMODINIT_FUNC PyInit__guard(void) {
  pthread_atfork(NULL, NULL, unlock);  // a handler on another thread may have held it
  return PyModuleDef_Init(&definition);
}
