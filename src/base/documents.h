/* Streams a file of any size, in JSON or YAML, through a json_reader. */
#pragma once

#include <stdio.h>

#include "base/json.h"

/* Called with one element of a streamed array, which is borrowed. A failure ends the reading. */
typedef int document_item_fn(void *arg, json_t *item, struct error *err);

/*
 * Calls `item` for each element of the mask's streamed arrays. An element may have 16 MiB of text.
 * Errors read "NAME:LINE: column N: cause", with `name` as NAME.
 */
int document_stream(FILE *file, const char *name, const struct field_mask *mask,
                    document_item_fn *item, void *arg, struct error *err);

/* Calls `item` for each whole document of a file. If that fails, LINE is the document's first. */
int document_stream_each(FILE *file, const char *name, document_item_fn *item, void *arg,
                         struct error *err);

/* Reads a whole file, through a mask that streams nothing. The caller owns the result. */
json_t *document_load(const char *path, const struct field_mask *mask, struct error *err);
