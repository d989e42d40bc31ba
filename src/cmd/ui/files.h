/* The files in page/, which scripts/embed builds into the program. */
#pragma once

#include <stddef.h>

struct embedded_file {
    const char *path; /* a slash and its name */
    const unsigned char *bytes;
    size_t length;
};

/* Ends with a zeroed row. */
extern const struct embedded_file embedded_files[];
