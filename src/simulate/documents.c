#include "simulate/documents.h"

#include <errno.h>
#include <yaml.h>

#include "base/text.h"

enum { CHUNK = 1 << 18, LONGEST_ITEM = 16 << 20 };

struct stream {
    FILE *file;
    struct json_reader *reader;
    document_item_fn *item;
    void *arg;
    size_t since_item;   /* bytes */
    size_t line, column; /* from 0 */
    bool failed;
    size_t failed_at; /* within the bytes being fed */
    struct error *err;
};

static void on_item(void *arg, json_t *item)
{
    struct stream *stream = arg;
    stream->since_item = 0;
    if (!stream->failed && stream->item(stream->arg, item, stream->err) < 0) {
        stream->failed = true;
        stream->failed_at = json_reader_consumed(stream->reader);
    }
}

static int read_bytes(void *arg, unsigned char *bytes, size_t most, size_t *ret_length)
{
    struct stream *stream = arg;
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

static int feed(struct stream *stream, const char *bytes, size_t length)
{
    struct error err;
    if (json_reader_feed(stream->reader, bytes, length, &err) < 0 && !stream->failed) {
        stream->failed = true;
        stream->failed_at = json_reader_consumed(stream->reader);
        *stream->err = err;
    }
    return stream->failed ? -1 : 0;
}

static int stream_json(struct stream *stream)
{
    AUTO_FREE char *chunk = xcalloc(CHUNK, 1);
    size_t length;
    while (!stream->failed && read_bytes(stream, (unsigned char *)chunk, CHUNK, &length) &&
           length) {
        if (feed(stream, chunk, length) < 0)
            length = (size_t)max64(0, min64((int64_t)stream->failed_at, (int64_t)length) - 1);
        const char *rest = chunk;
        for (const char *end; (end = memchr(rest, '\n', (size_t)(chunk + length - rest)));) {
            stream->line++;
            stream->column = 0;
            rest = end + 1;
        }
        stream->column += (size_t)(chunk + length - rest);
    }
    return stream->failed ? -1 : 0;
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

/* kubectl quotes any text that could be taken for something else. */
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
struct nesting {
    struct level {
        bool is_map;
        size_t count;
    } levels[JSON_MAX_DEPTH + 1];
    size_t depth; /* level 0 is the file */
};

static int add_as_json(struct buf *out, const yaml_event_t *event, struct nesting *nesting,
                       struct error *err)
{
    struct level *top = &nesting->levels[nesting->depth];
    bool is_map = event->type == YAML_MAPPING_START_EVENT;
    bool opens = is_map || event->type == YAML_SEQUENCE_START_EVENT;
    bool is_key = top->is_map && top->count % 2 == 0;
    if (event->type == YAML_ALIAS_EVENT)
        return error_set(err, "a YAML alias, which kubectl does not write");
    if (event->type == YAML_MAPPING_END_EVENT || event->type == YAML_SEQUENCE_END_EVENT) {
        buf_add(out, top->is_map ? "}" : "]", 1);
        nesting->depth--;
    }
    if (!opens && (event->type != YAML_SCALAR_EVENT || !nesting->depth))
        return 0;
    if (opens && nesting->depth == JSON_MAX_DEPTH)
        return error_set(err, "nested more than %d deep", JSON_MAX_DEPTH);
    if (top->count++) {
        if (!nesting->depth)
            return error_set(err, "a second document; the file must hold one list");
        buf_add(out, top->is_map && !is_key ? ":" : ",", 1);
    }
    if (opens) {
        buf_add(out, is_map ? "{" : "[", 1);
        nesting->levels[++nesting->depth] = (struct level){is_map, 0};
    } else {
        add_scalar(out, event, is_key);
    }
    return 0;
}

/* YAML is rewritten as JSON on the fly, so that one reader applies the shape and the limits. */
static int stream_yaml(struct stream *stream)
{
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input(&parser, read_bytes, stream);
    struct nesting nesting = {0};
    AUTO(buf) json = {0};
    int result = 0;
    for (bool ended = false; !ended && result == 0;) {
        yaml_event_t event;
        yaml_mark_t mark;
        if (yaml_parser_parse(&parser, &event)) {
            mark = event.start_mark;
            ended = event.type == YAML_STREAM_END_EVENT;
            buf_clear(&json);
            result = add_as_json(&json, &event, &nesting, stream->err);
            result = result < 0 ? -1 : feed(stream, buf_text(&json), json.length);
            yaml_event_delete(&event);
        } else {
            mark = parser.error == YAML_READER_ERROR ? parser.mark : parser.problem_mark;
            if (!stream->failed)
                error_write(stream->err, "%s", parser.problem ? parser.problem : "bad YAML");
            result = -1;
        }
        stream->line = mark.line;
        stream->column = mark.column;
    }
    yaml_parser_delete(&parser);
    return result == 0 && !nesting.levels[0].count ? feed(stream, "{}", 2) : result;
}

int document_stream(FILE *file, const char *name, const struct json_shape *shape,
                    document_item_fn *item, void *arg, struct error *err)
{
    struct stream stream = {.file = file, .item = item, .arg = arg, .err = err};
    stream.reader = json_reader_new(shape, on_item, &stream);
    /* JSON after a byte order mark, or in UTF-16 as PowerShell saves it, is read as YAML. */
    int result = ungetc(getc(file), file) == '{' ? stream_json(&stream) : stream_yaml(&stream);
    AUTO_JSON *rest = result == 0 ? json_reader_finish(stream.reader, err) : NULL;
    json_reader_free(stream.reader);
    return rest ? 0
                : error_wrap(err, "%s:%zu: column %zu", name, stream.line + 1, stream.column + 1);
}
