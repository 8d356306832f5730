// Reads the numbers of Thrift's compact protocol, and never goes past the end of their bytes.
#include <stdint.h>

enum { YES = 1, NO, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT };
enum { LONG_LIST = 15, DEEPEST_VALUE = 32 };

// Bytes that are being read. Once anything is wrong with them, it stays bad.
typedef struct {
  const uint8_t *at, *end;
  int is_bad;
} Cursor;

static inline void skip(Cursor* c, uint64_t count) {
  c->is_bad |= count > (uint64_t)(c->end - c->at);
  c->at = c->is_bad ? c->end : c->at + count;
}

static inline uint64_t next_byte(Cursor* c) {
  uint64_t byte = c->at < c->end ? *c->at : 0;
  skip(c, 1);
  return byte;
}

static inline uint64_t varint(Cursor* c) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    uint64_t byte = next_byte(c);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  c->is_bad = 1;
  return 0;
}

static inline int64_t integer(Cursor* c) {
  uint64_t value = varint(c);
  return (int64_t)(value >> 1) ^ -(int64_t)(value & 1);
}

// Gives the kind of a struct's next field and moves `number` on to it, or gives 0 at the end.
static inline int next_field(Cursor* c, uint64_t* number) {
  uint64_t head = next_byte(c);
  if (!head) return 0;
  *number = head > 15 ? *number + (head >> 4) : (uint64_t)integer(c);
  c->is_bad |= !(head & 15);
  return head & 15;
}

// Gives the length of a list, and notes the kind of its items.
static inline uint64_t begin_list(Cursor* c, int* kind) {
  uint64_t head = next_byte(c);
  *kind = head & 15;
  return head >> 4 == LONG_LIST ? varint(c) : head >> 4;
}

// Passes a field's value, which lies within `depth` others.
static inline void skip_value(Cursor* c, int kind, int depth) {
  c->is_bad |= depth > DEEPEST_VALUE;
  if (kind >= I16 && kind <= I64) {
    varint(c);
  } else if (kind == BINARY) {
    skip(c, varint(c));
  } else if (kind == STRUCT) {
    for (uint64_t number = 0; !c->is_bad && (kind = next_field(c, &number));)
      skip_value(c, kind, depth + 1);
  } else if (kind == LIST || kind == SET) {
    // In a list, a flag takes a byte.
    for (uint64_t count = begin_list(c, &kind); count && !c->is_bad; count--)
      skip_value(c, kind == YES || kind == NO ? BYTE : kind, depth + 1);
  } else if (kind == BYTE || kind == DOUBLE) {
    skip(c, kind == DOUBLE ? sizeof(double) : 1);
  } else {
    c->is_bad |= kind != YES && kind != NO;
  }
}
