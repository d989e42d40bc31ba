#include "base/documents.h"

#include <assert.h>
#include <errno.h>
#include <yaml.h>

#include "base/text.h"

enum { CHUNK = 1 << 18, LONGEST_ITEM = 16 << 20 };

struct document_stream {
    FILE *file;
    struct json_reader *reader;
    document_item_fn *item;
    void *arg;
    size_t since_item;   /* bytes read since the last item ended */
    size_t line, column; /* from 0 */
    bool takes_several;  /* each of the file's documents is an item */
    bool failed;
    size_t failed_at; /* within the bytes being fed */
    struct error *err;
};

static void on_item(void *arg, json_t *item)
{
    struct document_stream *stream = arg;
    stream->since_item = 0;
    if (!stream->failed && stream->item(stream->arg, item, stream->err) < 0) {
        stream->failed = true;
        stream->failed_at = json_reader_consumed(stream->reader);
    }
}

/* Also libyaml's read handler, so it returns 1 on success and 0 on failure. */
static int read_bytes(void *arg, unsigned char *bytes, size_t most, size_t *ret_length)
{
    struct document_stream *stream = arg;
    *ret_length = fread(bytes, 1, most, stream->file);
    stream->since_item += *ret_length;
    if (ferror(stream->file))
        error_write(stream->err, "%s", strerror(errno));
    else if (stream->since_item > LONGEST_ITEM)
        error_write(stream->err, "found no whole item within 16 MiB");
    else
        return 1;
    stream->failed = true;
    return 0;
}

static int feed(struct document_stream *stream, const char *bytes, size_t length)
{
    struct error err;
    if (json_reader_feed(stream->reader, bytes, length, &err) < 0 && !stream->failed) {
        stream->failed = true;
        stream->failed_at = json_reader_consumed(stream->reader);
        *stream->err = err;
    }
    if (stream->failed)
        return -1;
    return 0;
}

/* Moves the position that errors report past these bytes. */
static void advance(struct document_stream *stream, const char *bytes, size_t length)
{
    const char *rest = bytes, *end = bytes + length;
    for (const char *newline; (newline = memchr(rest, '\n', (size_t)(end - rest)));) {
        stream->line++;
        stream->column = 0;
        rest = newline + 1;
    }
    stream->column += (size_t)(end - rest);
}

static int stream_json(struct document_stream *stream)
{
    AUTO_FREE char *chunk = xcalloc(CHUNK, 1);
    size_t length;
    while (read_bytes(stream, (unsigned char *)chunk, CHUNK, &length)) {
        if (!length)
            return 0;
        if (feed(stream, chunk, length) < 0) {
            int64_t consumed = min64((int64_t)stream->failed_at, (int64_t)length);
            advance(stream, chunk, (size_t)max64(0, consumed - 1));
            return -1;
        }
        advance(stream, chunk, length);
    }
    return -1;
}

static void add_quoted(struct buf *out, const unsigned char *text, size_t length)
{
    size_t from = 0;
    buf_add(out, "\"", 1);
    for (size_t i = 0; i < length; i++) {
        if (text[i] < ' ' || text[i] == '"' || text[i] == '\\') {
            buf_add(out, text + from, i - from);
            buf_printf(out, "\\u%04x", text[i]);
            from = i + 1;
        }
    }
    buf_add(out, text + from, length - from);
    buf_add(out, "\"", 1);
}

/* A plain scalar gets the type that it looks like: kubectl quotes text that could be mistaken. */
static void add_scalar(struct buf *out, const yaml_event_t *event, bool is_key)
{
    const char *text = (const char *)event->data.scalar.value;
    bool plain = !is_key && event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    int64_t number;
    if (plain && (!*text || streq(text, "~") || streq(text, "null")))
        buf_printf(out, "null ");
    else if (plain && (streq(text, "true") || streq(text, "false")))
        buf_printf(out, "%s ", text);
    else if (plain && text_to_int(text, INT64_MIN, INT64_MAX, &number))
        buf_printf(out, "%lld ", (long long)number);
    else
        add_quoted(out, event->data.scalar.value, event->data.scalar.length);
}

/* The containers that are open, with the number of keys and values that each has had. */
struct yaml_nesting {
    struct yaml_level {
        bool is_map;
        size_t count;
    } levels[JSON_MAX_DEPTH + 1];
    size_t depth; /* level 0 is the file */
    bool takes_several;
};

static int add_as_json(struct buf *out, const yaml_event_t *event, struct yaml_nesting *nesting,
                       struct error *err)
{
    struct yaml_level *top = &nesting->levels[nesting->depth];
    bool is_map = event->type == YAML_MAPPING_START_EVENT;
    bool opens = is_map || event->type == YAML_SEQUENCE_START_EVENT;
    bool is_key = top->is_map && top->count % 2 == 0;
    if (event->type == YAML_ALIAS_EVENT)
        return error_set(err, "a YAML alias, which kubectl does not write");
    if (event->type == YAML_MAPPING_END_EVENT || event->type == YAML_SEQUENCE_END_EVENT) {
        assert(nesting->depth > 0); /* libyaml ends only what it has started */
        buf_add(out, top->is_map ? "}" : "]", 1);
        nesting->depth--;
    }
    bool is_bare_text = event->type == YAML_SCALAR_EVENT && event->data.scalar.length;
    if (is_bare_text && !nesting->depth && nesting->takes_several)
        return error_set(err, "expected keys and values");
    if (!opens && (event->type != YAML_SCALAR_EVENT || !nesting->depth))
        return 0;
    if (opens && nesting->depth == JSON_MAX_DEPTH)
        return error_set(err, "nested more than %d deep", JSON_MAX_DEPTH);
    if (top->count++) {
        if (!nesting->depth && !nesting->takes_several)
            return error_set(err, "a second document; the file must hold one list");
        if (top->is_map && !is_key)
            buf_add(out, ":", 1);
        else
            buf_add(out, ",", 1);
    }
    if (opens) {
        buf_add(out, is_map ? "{" : "[", 1);
        nesting->levels[++nesting->depth] = (struct yaml_level){is_map, 0};
    } else {
        add_scalar(out, event, is_key);
    }
    return 0;
}

/* YAML is rewritten as JSON on the fly, so that one reader applies the mask and the limits. */
static int stream_yaml(struct document_stream *stream)
{
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input(&parser, read_bytes, stream);
    struct yaml_nesting nesting = {.takes_several = stream->takes_several};
    AUTO(buf) json = {0};
    int result = 0;
    yaml_mark_t root = {0}; /* where the present document starts */
    for (bool ended = false; !ended && result == 0;) {
        yaml_event_t event;
        yaml_mark_t mark;
        if (yaml_parser_parse(&parser, &event)) {
            mark = event.start_mark;
            ended = event.type == YAML_STREAM_END_EVENT;
            if (!nesting.depth)
                root = mark;
            buf_clear(&json);
            result = add_as_json(&json, &event, &nesting, stream->err);
            if (result == 0)
                result = feed(stream, buf_text(&json), json.length);
            if (stream->takes_several && !nesting.depth)
                mark = root;
            yaml_event_delete(&event);
        } else {
            mark = parser.problem_mark;
            if (parser.error == YAML_READER_ERROR)
                mark = parser.mark;
            if (!stream->failed)
                error_write(stream->err, "%s", text_or(parser.problem, "bad YAML"));
            result = -1;
        }
        stream->line = mark.line;
        stream->column = mark.column;
    }
    yaml_parser_delete(&parser);
    bool is_empty = !nesting.levels[0].count;
    if (result == 0 && is_empty && !stream->takes_several)
        return feed(stream, "{}", 2);
    return result;
}

#define SEVERAL "documents"

static int stream_several(struct document_stream *stream)
{
    static const char start[] = "{\"" SEVERAL "\":[";
    if (feed(stream, start, strlen(start)) < 0 || stream_yaml(stream) < 0)
        return -1;
    return feed(stream, "]}", 2);
}

static int stream_either(struct document_stream *stream)
{
    if (stream->takes_several)
        return stream_several(stream);
    /* JSON after a byte order mark, or in UTF-16 as PowerShell saves it, is read as YAML. */
    if (ungetc(getc(stream->file), stream->file) == '{')
        return stream_json(stream);
    return stream_yaml(stream);
}

static json_t *read_document(struct document_stream stream, const char *name,
                             const struct field_mask *mask)
{
    struct error *err = stream.err;
    stream.reader = json_reader_new(mask, on_item, &stream);
    json_t *rest = NULL;
    if (stream_either(&stream) == 0)
        rest = json_reader_finish(stream.reader, err);
    json_reader_free(stream.reader);
    if (!rest)
        error_prepend(err, "%s:%zu: column %zu", name, stream.line + 1, stream.column + 1);
    return rest;
}

int document_stream(FILE *file, const char *name, const struct field_mask *mask,
                    document_item_fn *item, void *arg, struct error *err)
{
    struct document_stream stream = {.file = file, .item = item, .arg = arg, .err = err};
    AUTO_JSON *rest = read_document(stream, name, mask);
    if (!rest)
        return -1;
    return 0;
}

int document_stream_each(FILE *file, const char *name, document_item_fn *item, void *arg,
                         struct error *err)
{
    static const struct field_mask mask[] = {{SEVERAL, .streamed = true}, {0}};
    struct document_stream stream = {
        .file = file, .item = item, .arg = arg, .takes_several = true, .err = err};
    AUTO_JSON *rest = read_document(stream, name, mask);
    if (!rest)
        return -1;
    return 0;
}

json_t *document_load(const char *path, const struct field_mask *mask, struct error *err)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        error_write(err, "%s: %s", path, strerror(errno));
        return NULL;
    }
    json_t *document =
        read_document((struct document_stream){.file = file, .err = err}, path, mask);
    fclose(file);
    return document;
}
