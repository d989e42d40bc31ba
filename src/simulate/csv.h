/*
 * Tables as people and spreadsheets save them: UTF-8, UTF-16 or Latin-1; any line ending;
 * commas, semicolons, tabs or bars; quotes; titles above the header; blank rows.
 */
#pragma once

#include "base/error.h"
#include "base/text.h"

enum { CSV_MAX_BYTES = 256 << 20, CSV_MAX_COLUMNS = 256, CSV_MAX_WANTED = 8 };

/* A column to read. Headers match whatever their case, spaces and punctuation. */
struct csv_column {
    const char *name, *alias;
    bool optional;
};

struct csv {
    const char *file; /* borrowed; what errors call it */
    const struct csv_column *columns;
    struct buf text;
    size_t at, next_line;
    char separator;
    int place[CSV_MAX_WANTED]; /* of each wanted column in a row, or -1 */
    size_t width;              /* of the header */

    /* The present row */
    size_t line, n_cells;
    struct buf cells;
    size_t starts[CSV_MAX_COLUMNS];
};

/* Fills a zeroed struct, and reads up to the header. `columns` ends with a zeroed row. */
int csv_open(struct csv *csv, const char *file, const struct buf *bytes,
             const struct csv_column *columns, struct error *err);
void csv_done(struct csv *csv);

/* Yields 1 for a row, and 0 at the end. */
int csv_next(struct csv *csv, struct error *err);

/* A cell of the present row, trimmed, by its place in `columns`. An absent one is empty. */
const char *csv_text(const struct csv *csv, int column);
int csv_number(const struct csv *csv, int column, int64_t least, int64_t most, int64_t *ret,
               struct error *err);

/* Puts "FILE:LINE: column N (name)" in front of the error, and yields -1. */
int csv_blame(const struct csv *csv, int column, struct error *err);

/* Writes one cell, so that a spreadsheet reads it as this text and never as a formula. */
void csv_add_cell(struct buf *out, const char *text);
