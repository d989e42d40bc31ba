/* Whole files and folders. Errors name the path. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/text.h"

/* Adds a file's bytes to `out`. Fails, with errno set, on a file of more than `most` bytes. */
int file_read(const char *path, size_t most, struct buf *out, struct error *err);

/* Puts new contents at `path` in one step. Whoever has the old file open keeps the old bytes. */
int file_replace(const char *path, const void *bytes, size_t length, mode_t mode,
                 struct error *err);

/* Writes to a file that the kernel serves, as in sysfs: in one call, and never creating it. */
int file_write_attribute(const char *path, const char *text, struct error *err);

/* Makes a folder and its parents. */
int file_make_folder(const char *path, mode_t mode, struct error *err);

/* Removes a tree, following no link. It is no error if the tree does not exist. */
int file_remove_tree(const char *path, struct error *err);

/* Adds a folder's names in order, except hidden ones. A folder that cannot be read has none. */
void file_list(const char *path, struct strings *out);

bool file_exists(const char *path);

/* Joins two paths with one slash. The caller frees the result. */
char *path_join(const char *head, const char *tail);

/* All but the last part of a path, or ".". The caller frees the result. */
char *path_folder(const char *path);

/*
 * Follows the links in `path` as if `root` were /, and returns the path within `root` that they
 * lead to. Parts that do not exist stay as they are. The caller frees the result.
 */
char *path_resolve_in(const char *root, const char *path);

/* The same with `root` in front, so that it can be opened; NULL if there is no such file. */
char *file_find_in(const char *root, const char *path);
