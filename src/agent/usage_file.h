/* Reads what the limiter has charged a container. The container can put anything in that file. */
#pragma once

#include <stdint.h>

/* Bytes. */
struct charges {
    uint64_t buffers, contexts, modules;
};

/*
 * What live processes hold on the container's card number `card`. Whatever the file holds, this
 * does not block, and the three add up to at most `limit`. A file that makes no sense gives zeroes.
 */
struct charges usage_file_read(const char *path, unsigned card, uint64_t limit);

/* The same for a file that is open. */
struct charges usage_file_charges(int fd, unsigned index, uint64_t limit);

/* The count of launches, or 0. This does not block either. */
uint64_t usage_file_launches(const char *path);
