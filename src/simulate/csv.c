#include "simulate/csv.h"

#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>

enum { HEADER_WITHIN = 20 /* rows */, LONGEST_ROW = 1 << 20 };

static void add_code_point(struct buf *out, uint32_t point)
{
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    unsigned char bytes[4] = {(unsigned char)(leads[more] | point >> (6 * more))};
    for (int i = 1; i <= more; i++)
        bytes[i] = 0x80 | (point >> (6 * (more - i)) & 0x3f);
    buf_add(out, bytes, (size_t)more + 1);
}

static void add_utf16(struct buf *out, const unsigned char *bytes, size_t length, bool big)
{
    uint32_t high = 0;
    for (size_t i = 0; i + 1 < length; i += 2) {
        uint32_t unit = (uint32_t)bytes[i + !big] << 8 | bytes[i + big];
        if (unit >> 10 == 0x37 && high)
            add_code_point(out, 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff)));
        else if (unit >> 11 != 0x1b)
            add_code_point(out, unit);
        high = unit >> 10 == 0x36 ? unit : 0;
    }
}

static void decode(struct buf *out, const struct buf *in)
{
    const char *text = buf_text(in);
    const unsigned char *bytes = (const unsigned char *)text;
    if (text_starts(text, "\xff\xfe") || text_starts(text, "\xfe\xff")) {
        add_utf16(out, bytes + 2, in->length - 2, bytes[0] == 0xfe);
        return;
    }
    size_t mark = text_starts(text, "\xef\xbb\xbf") ? 3 : 0;
    json_t *utf8 = json_stringn(text + mark, in->length - mark);
    if (utf8)
        buf_add(out, text + mark, in->length - mark);
    for (size_t i = mark; !utf8 && i < in->length; i++)
        add_code_point(out, bytes[i]);
    json_decref(utf8);
}

/* Steps over a line ending, if one is next. */
static bool pass_line_end(struct csv *csv)
{
    const char *next = buf_text(&csv->text) + csv->at;
    if (*next != '\r' && *next != '\n')
        return false;
    csv->at += text_starts(next, "\r\n") ? 2 : 1;
    csv->next_line++;
    return true;
}

static int fail_cell(const struct csv *csv, const char *cause, struct error *err)
{
    return error_set(err, "%s:%zu: column %zu: %s", csv->file, csv->line, csv->n_cells + 1, cause);
}

static int read_quoted(struct csv *csv, struct error *err)
{
    const char *text = buf_text(&csv->text);
    for (csv->at++; text[csv->at] && csv->cells.length <= LONGEST_ROW;) {
        if (pass_line_end(csv)) {
            buf_add(&csv->cells, "\n", 1);
            continue;
        }
        if (text[csv->at] == '"' && text[++csv->at] != '"')
            return 0;
        buf_add(&csv->cells, &text[csv->at++], 1);
    }
    return fail_cell(csv, "a quote is not closed", err);
}

/* The length of the white space at `text`, if any. Spreadsheets leave no-break spaces. */
static size_t space_at(const char *text)
{
    return *text == ' ' || *text == '\t' ? 1 : text_starts(text, "\xc2\xa0") ? 2 : 0;
}

static int read_cell(struct csv *csv, struct error *err)
{
    const char *text = buf_text(&csv->text), ends[] = {csv->separator, '\r', '\n', 0};
    size_t start = csv->cells.length;
    if (csv->n_cells == CSV_MAX_COLUMNS)
        return fail_cell(csv, "a row can have at most 256 columns", err);
    while (text[csv->at] != csv->separator && space_at(text + csv->at))
        csv->at += space_at(text + csv->at);
    if (text[csv->at] == '"' && read_quoted(csv, err) < 0)
        return -1;
    size_t length = strcspn(text + csv->at, ends);
    if (csv->cells.length + length > LONGEST_ROW)
        return fail_cell(csv, "a row can have at most 1 MiB", err);
    buf_add(&csv->cells, text + csv->at, length);
    csv->at += length;
    if (!text[csv->at] && csv->at < csv->text.length)
        return fail_cell(csv, "holds a NUL byte; is this a text file?", err);
    buf_add(&csv->cells, "", 1);

    char *cell = csv->cells.data + start;
    while (space_at(cell))
        cell += space_at(cell);
    char *end = cell;
    for (char *next = cell; *next; next += space_at(next) ? space_at(next) : 1)
        end = space_at(next) ? end : next + 1;
    *end = 0;
    csv->starts[csv->n_cells++] = (size_t)(cell - csv->cells.data);
    return 0;
}

static const char *cell_at(const struct csv *csv, size_t index)
{
    return index < csv->n_cells ? csv->cells.data + csv->starts[index] : "";
}

/* Yields 1 for the next row that holds anything. */
static int read_row(struct csv *csv, struct error *err)
{
    while (csv->at < csv->text.length) {
        if (pass_line_end(csv))
            continue;
        bool blank = true;
        csv->line = csv->next_line;
        csv->n_cells = 0;
        buf_clear(&csv->cells);
        for (;; csv->at++) {
            if (read_cell(csv, err) < 0)
                return -1;
            blank &= !*cell_at(csv, csv->n_cells - 1);
            if (csv->text.data[csv->at] != csv->separator)
                break;
        }
        bool fence = csv->n_cells == 1 && text_starts(cell_at(csv, 0), "```"); /* Markdown's */
        if (!blank && !fence)
            return 1;
    }
    return 0;
}

static bool same_heading(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, " _-.()#\n");
        b += strspn(b, " _-.()#\n");
        if (!*a || tolower((unsigned char)*a) != *b)
            return *a == *b;
    }
}

static bool is_heading_of(const char *cell, const struct csv_column *column)
{
    return same_heading(cell, column->name) || (column->alias && same_heading(cell, column->alias));
}

/* Takes the present row as the header. Yields how many columns it has; `fault` may stay empty. */
static int match_header(struct csv *csv, struct error *fault)
{
    int found = 0;
    *fault->text = 0;
    csv->width = csv->n_cells;
    for (int c = 0; csv->columns[c].name; c++) {
        const struct csv_column *column = &csv->columns[c];
        csv->place[c] = -1;
        for (size_t i = 0; i < csv->n_cells; i++) {
            if (!is_heading_of(cell_at(csv, i), column))
                continue;
            if (csv->place[c] >= 0)
                error_write(fault, "%s:%zu: column %zu: %s is there twice", csv->file, csv->line,
                            i + 1, column->name);
            csv->place[c] = (int)i;
        }
        found += csv->place[c] >= 0;
        if (csv->place[c] < 0 && !column->optional && !*fault->text)
            error_write(fault, "%s:%zu: the header has no column %s", csv->file, csv->line,
                        column->name);
    }
    return found;
}

int csv_open(struct csv *csv, const char *file, const struct buf *bytes,
             const struct csv_column *columns, struct error *err)
{
    csv->file = file;
    csv->columns = columns;
    decode(&csv->text, bytes);
    error_write(err, "%s:1: the file is empty", file);
    int most = -1;
    for (const char *separator = ",;\t|"; *separator; separator++) {
        struct error fault;
        int result = 1;
        csv->separator = *separator;
        csv->at = 0;
        csv->next_line = 1;
        for (int row = 0; row < HEADER_WITHIN && result > 0; row++) {
            result = read_row(csv, &fault);
            int found = result > 0 ? match_header(csv, &fault) : 0;
            if (result > 0 && !*fault.text)
                return 0;
            if (result && found > most) {
                most = found;
                *err = fault;
            }
        }
    }
    return -1;
}

void csv_done(struct csv *csv)
{
    buf_done(&csv->text);
    buf_done(&csv->cells);
}

/* Files that were joined repeat their header. */
static bool repeats_header(const struct csv *csv)
{
    for (int c = 0; csv->columns[c].name; c++)
        if (csv->place[c] >= 0 && !is_heading_of(csv_text(csv, c), &csv->columns[c]))
            return false;
    return true;
}

int csv_next(struct csv *csv, struct error *err)
{
    int result;
    do
        result = read_row(csv, err);
    while (result > 0 && repeats_header(csv));
    for (size_t i = csv->width; result > 0 && i < csv->n_cells; i++)
        if (*cell_at(csv, i))
            return error_set(err, "%s:%zu: column %zu: the header has only %zu columns", csv->file,
                             csv->line, i + 1, csv->width);
    return result;
}

const char *csv_text(const struct csv *csv, int column)
{
    return csv->place[column] < 0 ? "" : cell_at(csv, (size_t)csv->place[column]);
}

int csv_number(const struct csv *csv, int column, int64_t least, int64_t most, int64_t *ret,
               struct error *err)
{
    /* "8.0", "8,00" and "1.2E+04" are whole, but "8.000" may be 8 or 8000. */
    const char *text = csv_text(csv, column);
    AUTO_FREE char *digits = xstrdup(text);
    char *mark = strpbrk(digits, ".,"), *end;
    bool grouped = mark && strspn(mark + 1, "0123456789") == 3 && !strpbrk(mark, "eE");
    if (mark)
        *mark = '.';
    double value = strtod(digits, &end);
    if (!grouped && *text && !*end && !strpbrk(text, "xX") && value == floor(value) &&
        value >= (double)least && value <= (double)most) {
        *ret = (int64_t)value;
        return 0;
    }
    error_write(err, "expected a whole number from %" PRId64 " to %" PRId64 "%s, not \"%.40s\"",
                least, most, grouped ? " without separators" : "", text);
    return csv_blame(csv, column, err);
}

int csv_blame(const struct csv *csv, int column, struct error *err)
{
    return error_wrap(err, "%s:%zu: column %d (%s)", csv->file, csv->line, csv->place[column] + 1,
                      csv->columns[column].name);
}

void csv_add_cell(struct buf *out, const char *text)
{
    bool formula = *text && strchr("=+-@\t\r", *text);
    bool quoted = formula || strpbrk(text, ",;\"\r\n\t");
    buf_printf(out, "%s%s", quoted ? "\"" : "", formula ? "'" : "");
    for (; *text; text++)
        buf_add(out, *text == '"' ? "\"\"" : text, *text == '"' ? 2 : 1);
    buf_add(out, "\"", quoted);
}
