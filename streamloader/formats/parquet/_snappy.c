// Decompresses Snappy a part at a time, without the GIL. Its libraries take only whole pages.
#include <Python.h>
#include <stdint.h>

// The kinds of element, by the low bits of their tag. All but a literal copy earlier output.
enum { LITERAL, COPY_1, COPY_2, COPY_4 };
// A literal that is longer has its length after its tag.
enum { LONGEST_SHORT_LITERAL = 60 };
// The quick loop moves a stride or two for each element, and so needs a margin at both ends.
enum { STRIDE = 32, MARGIN = 2 * STRIDE + 1 };

typedef struct {
  const uint8_t *in, *in_end;
  uint8_t *out_start, *out, *out_end;
  const uint8_t* history_end;  // of the output of earlier calls
  size_t history_size;
  size_t length, distance;  // of what is left of the present element. A literal's distance is 0
} Stream;

// By tag: an element's length, and the part of its distance that the tag holds.
static struct {
  uint16_t length, distance;
} tags[256];

static void fill_tags(void) {
  for (int tag = 0; tag < 256; tag++) {
    int is_copy_1 = (tag & 3) == COPY_1;
    tags[tag].length = is_copy_1 ? 4 + (tag >> 2 & 7) : 1 + (tag >> 2);
    tags[tag].distance = is_copy_1 ? tag >> 5 << 8 : 0;
  }
}

// Does the usual elements with no branch on their kind, which the processor could not foresee.
static void quick_elements(Stream* s) {
  static const uint16_t distance_masks[] = {0, 0xFF, 0xFFFF, 0};
  const uint8_t *in = s->in, *in_end = s->in_end;
  uint8_t *out = s->out, *out_start = s->out_start, *out_end = s->out_end;
  while (in_end - in > MARGIN && out_end - out > MARGIN) {
    size_t tag = *in, kind = tag & 3, length = tags[tag].length;
    size_t distance = ((in[1] | in[2] << 8) & distance_masks[kind]) + tags[tag].distance;
    size_t if_literal = -(size_t)(kind == LITERAL);
    size_t longest = distance | (LONGEST_SHORT_LITERAL & if_literal);
    if (length > longest || distance > (size_t)(out - out_start)) break;
    uintptr_t copied = (uintptr_t)(out - distance), literal = (uintptr_t)(in + 1);
    const uint8_t* from = (const uint8_t*)(copied ^ ((copied ^ literal) & if_literal));
    uint8_t stride[STRIDE];
    memcpy(stride, from, STRIDE);
    memcpy(out, stride, STRIDE);
    if (length > STRIDE) memmove(out + STRIDE, from + STRIDE, STRIDE);
    in += 1 + kind + (((tag >> 2) + 1) & if_literal);
    out += length;
  }
  s->in = in, s->out = out;
}

// Reads an element's tag and number, if the input has both.
static int begin_element(Stream* s) {
  if (s->in == s->in_end) return 0;
  size_t tag = *s->in, kind = tag & 3, length = tags[tag].length, number = 0;
  Py_ssize_t width = kind == COPY_4 ? 4 : (Py_ssize_t)kind;
  if (kind == LITERAL && length > LONGEST_SHORT_LITERAL) width = length - LONGEST_SHORT_LITERAL;
  if (s->in_end - s->in <= width) return 0;
  for (Py_ssize_t n = width; n; n--) number = number << 8 | s->in[n];
  s->in += 1 + width;
  s->length = kind == LITERAL && width ? number + 1 : length;
  s->distance = kind == LITERAL ? 0 : number + tags[tag].distance;
  if (kind != LITERAL && !s->distance) s->distance = SIZE_MAX;  // which no history reaches
  return 1;
}

// Goes on until the input or the output ends. It fails at a copy from before the history.
static int decompress(Stream* s) {
  while (s->out < s->out_end) {
    if (!s->length) {
      quick_elements(s);
      if (!begin_element(s)) break;
    }
    size_t count = Py_MIN(s->length, (size_t)(s->out_end - s->out));
    if (s->distance) {
      size_t made = s->out - s->out_start;
      if (s->distance > made + s->history_size) return 0;
      for (size_t n = 0; n < count; n++) {
        Py_ssize_t from = made + n - s->distance;
        s->out[n] = from < 0 ? s->history_end[from] : s->out_start[from];
      }
    } else {
      if (!(count = Py_MIN(count, (size_t)(s->in_end - s->in)))) break;
      memcpy(s->out, s->in, count);
      s->in += count;
    }
    s->out += count, s->length -= count;
  }
  return 1;
}

static PyObject* step(PyObject* Py_UNUSED(module), PyObject* arguments) {
  Py_buffer in, out, history;
  Py_ssize_t length, distance;
  if (!PyArg_ParseTuple(arguments, "y*w*y*(nn)", &in, &out, &history, &length, &distance)) {
    return NULL;
  }
  Stream s = {.in = in.buf, .out_start = out.buf, .out = out.buf};
  s.in_end = s.in + in.len, s.out_end = s.out + out.len;
  s.history_end = (const uint8_t*)history.buf + history.len, s.history_size = history.len;
  s.length = length, s.distance = distance;
  PyThreadState* state = PyEval_SaveThread();
  int is_sound = decompress(&s);
  PyEval_RestoreThread(state);
  Py_ssize_t used = s.in - (const uint8_t*)in.buf, made = s.out - s.out_start;
  PyBuffer_Release(&in);
  PyBuffer_Release(&out);
  PyBuffer_Release(&history);
  if (!is_sound) return PyErr_Format(PyExc_ValueError, "A copy reaches back too far.");
  return Py_BuildValue("nn(nn)", used, made, (Py_ssize_t)s.length, (Py_ssize_t)s.distance);
}

static PyMethodDef methods[] = {{"step", step, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_snappy", .m_methods = methods};

PyMODINIT_FUNC PyInit__snappy(void) {
  fill_tags();
  return PyModuleDef_Init(&definition);
}
