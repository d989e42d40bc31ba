/* Streams a file of any size, in JSON or YAML, through a json_reader. */
#pragma once

#include <stdio.h>

#include "base/json.h"

/* Lends one element of a streamed array. Failing ends the reading. */
typedef int document_item_fn(void *arg, json_t *item, struct error *err);

/*
 * Hands over each element of the shape's streamed arrays; one can be 16 MiB of text at most.
 * Errors read "NAME:LINE: column N: cause", where `name` is what they call the file.
 */
int document_stream(FILE *file, const char *name, const struct json_shape *shape,
                    document_item_fn *item, void *arg, struct error *err);
