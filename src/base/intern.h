/*
 * Interned strings: one copy of a text that very many objects have, such as a node's name in each
 * of its pods. Any thread may call these.
 */
#pragma once

#include <stddef.h>

/* Returns the shared copy, which must not be changed. NULL gives NULL. */
char *intern(const char *text);

/* Gives up what intern() returned. Any other string, which is not shared, is simply freed. */
void intern_free(char *text);

/* The same for a struct that has no pointers. The second takes NULL, or what the first returned. */
const void *intern_bytes(const void *bytes, size_t size);
void intern_bytes_free(const void *bytes, size_t size);
