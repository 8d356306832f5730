// Reads the fields of a tar's headers, where they are plainly written. tar.py judges the rest.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 512 };
// A header's fields.
enum { NAME_BYTES = 100, SIZE = 124, SIZE_BYTES = 12, SUM = 148, SUM_BYTES = 8, KIND = 156 };
enum { MAGIC = 257, PREFIX = 345, PREFIX_BYTES = 155 };
enum { JOINED_BYTES = PREFIX_BYTES + 1 + NAME_BYTES, MOST_PAX_DIGITS = 8 };

typedef const unsigned char* Bytes;

typedef struct {
  Bytes start;
  int64_t size;
} Text;

static inline Text text_in(Bytes field, int64_t width) {
  Bytes end = memchr(field, 0, width);
  return (Text){field, end ? end - field : width};
}

static inline Text after(Text text, int64_t count) {
  return (Text){text.start + count, text.size - count};
}

static inline int begins(Text text, const char* start) {
  return text.size >= (int64_t)strlen(start) && !memcmp(text.start, start, strlen(start));
}

static inline int64_t padded(int64_t size) { return (size + BLOCK - 1) & -BLOCK; }

// Or -1 for anything but octal digits between spaces.
static inline int64_t octal(Bytes field, int width) {
  int at = 0;
  while (at < width && field[at] == ' ') at++;
  int64_t number = at < width && (field[at] & ~7) == '0' ? 0 : -1;
  for (; at < width && (field[at] & ~7) == '0'; at++) number = number * 8 + (field[at] & 7);
  while (at < width && field[at] == ' ') at++;
  return at == width || !field[at] ? number : -1;
}

static inline int checksum_holds(Bytes header) {
  // Compilers turn a sum of absolute differences into one vector instruction for 16 bytes.
  static const volatile unsigned char opaque_zero = 0;  // or they would drop the difference
  const unsigned char zero = opaque_zero;
  int sum = 0;
  for (int at = 0; at < BLOCK; at++) sum += abs(header[at] - zero);
  for (int at = SUM; at < SUM + SUM_BYTES; at++) sum += ' ' - header[at];
  return octal(header + SUM, SUM_BYTES) == sum;
}

// The size that a header states, or -1 if that or its checksum is unusual.
static inline int64_t stated_size(Bytes header) {
  int64_t size = octal(header + SIZE, SIZE_BYTES);
  return size >= 0 && checksum_holds(header) ? size : -1;
}

// A header's own name. One that it has in two parts is put together in `joined`.
static inline Text name_in(Bytes header, unsigned char joined[JOINED_BYTES]) {
  Text name = text_in(header, NAME_BYTES);
  if (!header[PREFIX] || memcmp(header + MAGIC, "ustar", 6)) return name;
  Text prefix = text_in(header + PREFIX, PREFIX_BYTES);
  memcpy(joined, prefix.start, prefix.size);
  joined[prefix.size] = '/';
  memcpy(joined + prefix.size + 1, name.start, name.size);
  return (Text){joined, prefix.size + 1 + name.size};
}

// Takes the first of some PAX records, as "name=value". It has no start if it is unsound.
static inline Text take_record(Text* records) {
  Bytes first = records->start;
  int64_t digits = 0, length = 0;
  while (digits < records->size && digits < MOST_PAX_DIGITS && Py_ISDIGIT(first[digits]))
    length = length * 10 + first[digits++] - '0';
  if (length > records->size || length < digits + 3) return (Text){NULL, 0};
  Text record = {first + digits + 1, length - digits - 2};
  *records = after(*records, length);
  int is_framed = first[digits] == ' ' && first[length - 1] == '\n';
  return is_framed && memchr(record.start, '=', record.size) ? record : (Text){NULL, 0};
}
