// Copy the integer columns of one table out of a SQLite file, by walking the table's b-tree.
// Going through SQL takes five times as long. Anything unusual, damage included, makes it give up and return -1, and
// the caller then asks SQLite. The format is at https://www.sqlite.org/fileformat2.html.

#include <stdint.h>

enum { INTERIOR = 5, LEAF = 13, MOST_DEPTH = 20, FILE_HEADER = 100 };

typedef struct {
  const uint8_t* file;
  int64_t page_size, pages, pages_left;
  const int64_t* slots;  // for each of the table's first `columns` columns: its row of `out`, or -1
  int64_t columns;
  int64_t* out;
  int64_t capacity, rows;
} Scan;

static uint64_t big_endian(const uint8_t* at, int bytes) {
  uint64_t value = 0;
  while (bytes--) value = value << 8 | *at++;
  return value;
}

// Returns the byte after the number, or 0 where the number runs past `end`.
static const uint8_t* varint(const uint8_t* at, const uint8_t* end, uint64_t* value) {
  *value = 0;
  for (int i = 0; at && at < end; ++i) {
    if (i == 8) return *value = *value << 8 | *at, at + 1;
    *value = *value << 7 | (*at & 0x7f);
    if (*at++ < 0x80) return at;
  }
  return 0;
}

static int read_row(Scan* scan, const uint8_t* cell, const uint8_t* page_end) {
  static const uint8_t SIZES[12] = {0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0};
  uint64_t payload, row_id, header, type;
  const uint8_t* record = varint(varint(cell, page_end, &payload), page_end, &row_id);
  // A larger payload goes on in overflow pages.
  if (!record || payload > (uint64_t)(page_end - record) || payload > (uint64_t)scan->page_size - 35) return 0;
  const uint8_t *end = record + payload, *types = varint(record, end, &header);
  if (!types || header > payload || scan->rows == scan->capacity) return 0;

  const uint8_t* value = record + header;
  for (int64_t column = 0; column < scan->columns; ++column) {
    if (!(types = varint(types, record + header, &type))) return 0;
    const uint64_t size = type < 12 ? SIZES[type] : (type - 12) / 2;
    if (size > (uint64_t)(end - value)) return 0;
    if (scan->slots[column] >= 0) {
      if (type == 0 || type == 7 || type > 9) return 0;  // NULL, a real, text or a blob
      const int unused = size ? 64 - 8 * size : 0;
      const int64_t number = size ? (int64_t)(big_endian(value, size) << unused) >> unused : type == 9;
      scan->out[scan->slots[column] * scan->capacity + scan->rows] = number;
    }
    value += size;
  }
  return ++scan->rows, 1;
}

static int read_page(Scan* scan, int64_t number, int depth) {
  if (number < 1 || number > scan->pages || depth > MOST_DEPTH || scan->pages_left-- == 0) return 0;
  const uint8_t *page = scan->file + (number - 1) * scan->page_size, *end = page + scan->page_size;
  const uint8_t* header = page + (number == 1 ? FILE_HEADER : 0);
  if (*header != INTERIOR && *header != LEAF) return 0;
  const uint8_t* offsets = header + (*header == LEAF ? 8 : 12);
  const int64_t cells = big_endian(header + 3, 2);
  if (2 * cells > end - offsets) return 0;
  for (int64_t i = 0; i < cells; ++i) {
    const int64_t offset = big_endian(offsets + 2 * i, 2);
    if (offset + 4 > scan->page_size) return 0;
    const uint8_t* cell = page + offset;
    if (!(*header == LEAF ? read_row(scan, cell, end) : read_page(scan, big_endian(cell, 4), depth + 1))) return 0;
  }
  return *header == LEAF || read_page(scan, big_endian(header + 8, 4), depth + 1);
}

// Returns the number of rows. `out` has room for `capacity` values for each wanted column.
int64_t scan_table(const uint8_t* file, int64_t size, int64_t root, const int64_t* slots, int64_t columns, int64_t* out,
                   int64_t capacity) {
  if (size < FILE_HEADER || file[20] != 0) return -1;  // byte 20 counts the bytes that each page reserves
  const int64_t written = big_endian(file + 16, 2), page_size = written == 1 ? 65536 : written;
  if (page_size < 512) return -1;
  Scan scan = {file, page_size, size / page_size, size / page_size, slots, columns, out, capacity, 0};
  return read_page(&scan, root, 0) ? scan.rows : -1;
}
