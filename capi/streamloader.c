/* Starts Python, and passes each call on to the module streamloader.c_api.
 *
 * Python is never finalized: numpy and CuPy cannot be loaded twice, and batches may be read until
 * the process ends. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "streamloader.h"

#ifndef SL_PYTHON
#error "Build this with capi/build.py, which says where Python is."
#endif

enum { kErrorBytes = 8192 };

/* For the format letter "K". */
#define NUMBER(value) ((unsigned long long)(uintptr_t)(value))

static pthread_once_t once = PTHREAD_ONCE_INIT;
/* These three are written once, by start(). */
static PyObject* bridge;
static pid_t owner;
static char start_error[kErrorBytes];

static _Thread_local char last_error[kErrorBytes];

static sl_status fail(sl_status status, const char* message) {
  snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

/* Clears the error that is set, and returns it with its traceback. */
static PyObject* take_exception(void) {
#if PY_VERSION_HEX >= 0x030C0000
  return PyErr_GetRaisedException();
#else
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback) PyException_SetTraceback(error, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return error;
#endif
}

static const char* python_path(void) {
  const char* path = getenv("STREAMLOADER_PYTHON");
  return path && *path ? path : SL_PYTHON;
}

static void refuse_start(const char* reason) {
  snprintf(start_error, sizeof start_error,
           "streamloader cannot start with %s: %s. Build the library with the Python that has it "
           "installed, or set STREAMLOADER_PYTHON to a virtual environment of this Python %s.",
           python_path(), reason ? reason : "no reason was given", PY_VERSION);
}

/* Leaves the program's locale, arguments and standard streams as they are. */
static PyStatus initialize(void) {
  PyPreConfig early;
  PyPreConfig_InitPythonConfig(&early);
  early.configure_locale = 0;
  early.utf8_mode = 1;
  PyStatus status = Py_PreInitialize(&early);
  if (PyStatus_Exception(status)) return status;

  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;
  config.configure_c_stdio = 0;
  config.buffered_stdio = 0; /* nothing would flush what a stage prints */
  /* This is how Python finds a virtual environment, and what worker processes run. */
  status = PyConfig_SetBytesString(&config, &config.executable, python_path());
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  return status;
}

/* Extension modules look for libpython among global symbols, which dlopen() leaves it out of. */
static void share_libpython(void) {
  Dl_info library;
  if (dladdr((void*)&PyType_Type, &library)) {
    dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  }
}

static void import_bridge(void) {
  bridge = PyImport_ImportModule("streamloader.c_api");
  if (bridge) return;
  PyObject* error = take_exception();
  PyObject* text = PyObject_Str(error);
  refuse_start(text ? PyUnicode_AsUTF8(text) : NULL);
  PyErr_Clear();
  Py_XDECREF(text);
  Py_DECREF(error);
}

static void start(void) {
  owner = getpid();
  if (Py_IsInitialized()) { /* the program has a Python of its own */
    PyGILState_STATE gil = PyGILState_Ensure();
    import_bridge();
    PyGILState_Release(gil);
    return;
  }
  if (access(python_path(), X_OK) != 0) {
    refuse_start("there is no such program");
    return;
  }
  struct sigaction on_interrupt, on_broken_pipe;
  sigaction(SIGINT, NULL, &on_interrupt);
  sigaction(SIGPIPE, NULL, &on_broken_pipe);
  /* Or a connection that the other side closes would end the program. */
  if (on_broken_pipe.sa_handler == SIG_DFL) signal(SIGPIPE, SIG_IGN);
  share_libpython();
  PyStatus status = initialize();
  if (PyStatus_Exception(status)) {
    refuse_start(status.err_msg);
    return;
  }
  import_bridge();
  /* Importing the module `signal` takes over Ctrl-C, whatever the configuration says. */
  sigaction(SIGINT, &on_interrupt, NULL);
  PyEval_SaveThread();
}

static sl_status report_exception(void) {
  PyObject* error = take_exception();
  PyObject* described = PyObject_CallMethod(bridge, "describe", "O", error);
  int status = SL_ERROR;
  const char* message = "Python failed, and could not say why.";
  if (!described || !PyArg_ParseTuple(described, "iy", &status, &message)) PyErr_Clear();
  fail(status, message);
  Py_XDECREF(described);
  Py_DECREF(error);
  return status;
}

typedef struct {
  long long number; /* if the function returned an int */
  char* text;       /* a copy, if it returned bytes */
} Result;

/* `format` is Py_BuildValue's, for the tuple of arguments. */
static sl_status call(Result* result, const char* name, const char* format, ...) {
  pthread_once(&once, start);
  if (!bridge) return fail(SL_ERROR, start_error);
  if (getpid() != owner) {
    return fail(SL_ERROR, "streamloader cannot be used after a fork. Fork before the first call.");
  }
  if (!Py_IsInitialized()) return fail(SL_ERROR, "The program has finalized Python.");

  PyGILState_STATE gil = PyGILState_Ensure();
  va_list values;
  va_start(values, format);
  PyObject* arguments = Py_VaBuildValue(format, values);
  va_end(values);
  PyObject* function = arguments ? PyObject_GetAttrString(bridge, name) : NULL;
  PyObject* returned = function ? PyObject_CallObject(function, arguments) : NULL;
  sl_status status = SL_OK;
  if (!returned) {
    status = report_exception();
  } else if (result && PyLong_Check(returned)) {
    result->number = PyLong_AsLongLong(returned);
  } else if (result && !(result->text = strdup(PyBytes_AsString(returned)))) {
    status = fail(SL_ERROR, "Out of memory.");
  }
  Py_XDECREF(returned);
  Py_XDECREF(function);
  Py_XDECREF(arguments);
  PyGILState_Release(gil);
  return status;
}

static void delete_all(void) { call(NULL, "delete_all", "()"); }

/* The loaders' threads must stop before the libraries that they run in, such as CUDA's, are taken
 * down. Exit handlers run last to first, so this one is added again once those have been loaded. */
static void stop_first_at_exit(void) { atexit(delete_all); }

static sl_status refuse_null(void) { return fail(SL_ERROR, "The pointer for the result is NULL."); }

sl_status sl_create(const char* json, unsigned flags, sl_loader** loader) {
  if (!loader) return refuse_null();
  Result result = {0};
  sl_status status = call(&result, "create", "(yI)", json, flags);
  *loader = (sl_loader*)(uintptr_t)result.number;
  if (status == SL_OK) stop_first_at_exit();
  return status;
}

void sl_delete(sl_loader* loader) {
  if (loader) call(NULL, "delete", "(K)", NUMBER(loader));
}

sl_status sl_length(sl_loader* loader, int64_t* batches) {
  if (!batches) return refuse_null();
  Result result = {0};
  sl_status status = call(&result, "length", "(K)", NUMBER(loader));
  *batches = result.number;
  return status;
}

sl_status sl_next(sl_loader* loader, const sl_batch** batch) {
  static _Thread_local sl_loader* latest;
  if (!batch) return refuse_null();
  Result result = {0};
  sl_status status = call(&result, "next_batch", "(K)", NUMBER(loader));
  *batch = (const sl_batch*)(uintptr_t)result.number;
  if (status != SL_OK) return status;
  if ((uintptr_t)loader > (uintptr_t)latest) { /* a first batch loads more libraries */
    latest = loader;
    stop_first_at_exit();
  }
  return *batch ? SL_OK : SL_END;
}

sl_status sl_set_epoch(sl_loader* loader, int64_t epoch) {
  return call(NULL, "set_epoch", "(KL)", NUMBER(loader), (long long)epoch);
}

sl_status sl_save_state(sl_loader* loader, char** state) {
  if (!state) return refuse_null();
  Result result = {0};
  sl_status status = call(&result, "save_state", "(K)", NUMBER(loader));
  *state = result.text;
  return status;
}

sl_status sl_load_state(sl_loader* loader, const char* state) {
  return call(NULL, "load_state", "(Ky)", NUMBER(loader), state);
}

const sl_output* sl_find(const sl_batch* batch, const char* name) {
  for (size_t i = 0; batch && name && i < batch->count; ++i) {
    if (strcmp(batch->outputs[i].name, name) == 0) return &batch->outputs[i];
  }
  return NULL;
}

sl_status sl_copy(const sl_batch* batch, const char* name, void* destination, size_t size,
                  int device, void* stream, unsigned flags) {
  return call(NULL, "copy", "(KyKKiKI)", NUMBER(batch), name, NUMBER(destination), NUMBER(size),
              device, NUMBER(stream), flags);
}

sl_status sl_copy_samples(const sl_batch* batch, const char* name, void* const* destinations,
                          const size_t* sizes, size_t count, int device, void* stream,
                          unsigned flags) {
  return call(NULL, "copy_samples", "(KyKKKiKI)", NUMBER(batch), name, NUMBER(destinations),
              NUMBER(sizes), NUMBER(count), device, NUMBER(stream), flags);
}

sl_status sl_record_stream(const sl_batch* batch, void* stream) {
  return call(NULL, "record_stream", "(KK)", NUMBER(batch), NUMBER(stream));
}

void sl_release(const sl_batch* batch) {
  if (batch) call(NULL, "release", "(K)", NUMBER(batch));
}

const char* sl_last_error(void) { return last_error; }
