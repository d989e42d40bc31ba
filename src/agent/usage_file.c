#include "agent/usage_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/util.h"
#include "limiter_files.h"

static bool read_at(int fd, void *into, size_t size, size_t offset)
{
    return pread(fd, into, size, (off_t)offset) == (ssize_t)size;
}

static bool is_owned(int fd, unsigned slot)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = slot, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* Takes up to `wanted` out of `*store`. */
static uint64_t take(uint64_t *store, uint64_t wanted)
{
    uint64_t taken = wanted < *store ? wanted : *store;
    *store -= taken;
    return taken;
}

/* It is copied, never mapped: the container could cut the file short and so raise SIGBUS here. */
struct charges usage_file_charges(int fd, unsigned index, uint64_t limit)
{
    struct charges charges = {0};
    AUTO_FREE struct usage_card *card = NEW(usage_card);
    uint64_t magic;
    if (index >= USAGE_CARDS || !read_at(fd, &magic, sizeof magic, 0) || magic != USAGE_MAGIC ||
        !read_at(fd, card, sizeof *card, offsetof(struct usage_file, cards) + index * sizeof *card))
        return charges;
    for (unsigned slot = 0; slot < USAGE_SLOTS; slot++) {
        if (!card->bytes[slot] || !is_owned(fd, slot))
            continue;
        uint64_t bytes = take(&limit, card->bytes[slot]);
        uint64_t overhead = take(&bytes, card->overhead[slot]);
        charges.buffers += bytes;
        charges.contexts += take(&overhead, card->context_bytes);
        charges.modules += overhead;
    }
    return charges;
}

/* Without O_NONBLOCK, a lease that the container holds on the file would stall the open. */
static int open_usage(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
}

uint64_t usage_file_launches(const char *path)
{
    uint64_t launches;
    int fd = open_usage(path);
    if (fd < 0)
        return 0;
    bool whole = read_at(fd, &launches, sizeof launches, offsetof(struct usage_file, launches));
    close(fd);
    return whole ? launches : 0;
}

struct charges usage_file_read(const char *path, unsigned card, uint64_t limit)
{
    int fd = open_usage(path);
    if (fd < 0)
        return (struct charges){0};
    struct charges charges = usage_file_charges(fd, card, limit);
    close(fd);
    return charges;
}
