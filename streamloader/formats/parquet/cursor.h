// Reads the numbers of Thrift's compact protocol, and never goes past the end of their bytes.
#include <stdint.h>

enum { YES = 1, NO, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT };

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
