#include "usage_map.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os.h"

/*
 * These locks belong to the open file, not to a PID or a descriptor. A mapping keeps the file open,
 * so a program that closes every descriptor keeps its slot, and the slot is freed when the
 * process's address space goes.
 */
bool usage_map_lock(int fd, unsigned byte, short type)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

static uint64_t bit_of(unsigned index)
{
    return (uint64_t)1 << index % 64;
}

/* Returns a bit for each of the 64 slots from `first` on, set if the slot may be in use. */
static uint64_t occupied(const struct usage_file *file, unsigned first, uint64_t n_slots)
{
    uint64_t used = n_slots - first < 64 ? bit_of((unsigned)n_slots) - 1 : UINT64_MAX;
    return used & ~file->vacant[first / 64];
}

static void clear_slot(struct usage_file *file, unsigned index)
{
    for (struct usage_card *card = file->cards; card < file->cards + USAGE_CARDS; card++)
        if (card->bytes[index] || card->overhead[index] || card->queued[index])
            card->bytes[index] = card->overhead[index] = card->queued[index] = 0;
    file->uncharged[index / 64] &= ~bit_of(index);
}

static const char *acquire_slot(struct usage_map *map, int fd)
{
    struct usage_file *file = map->file;
    file->magic = USAGE_MAGIC;
    file->launches++;
    for (unsigned slot = 0; slot < USAGE_SLOTS; slot++) {
        if (usage_map_lock(fd, slot, F_WRLCK)) {
            map->slot = slot;
            clear_slot(file, slot);
            file->vacant[slot / 64] &= ~bit_of(slot);
            for (uint64_t n = file->n_slots; n <= slot;)
                if (atomic_compare_exchange_weak(&file->n_slots, &n, slot + 1))
                    break;
            return NULL;
        }
        if (errno != EAGAIN && errno != EACCES)
            return strerror(errno);
    }
    return "too many processes use it";
}

static const char *map_file(struct usage_map *map, int fd)
{
    /* A mixture of zeroes and the magic number means that another process is writing it now. */
    uint64_t magic = 0;
    if (pread(fd, &magic, sizeof magic, 0) > 0 && magic & ~USAGE_MAGIC)
        return "it is in another format";
    /* With its blocks allocated now, a full disk cannot turn a later store into SIGBUS. */
    if (lseek(fd, 0, SEEK_END) < (off_t)sizeof *map->file &&
        TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, sizeof *map->file)) < 0 &&
        (errno != EOPNOTSUPP || ftruncate(fd, sizeof *map->file) < 0))
        return strerror(errno);
    void *mapping = mmap(NULL, sizeof *map->file, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        return strerror(errno);
    madvise(mapping, sizeof *map->file, MADV_DONTFORK); /* A child must not keep our slot alive. */
    map->file = mapping;
    const char *problem = acquire_slot(map, fd);
    if (problem)
        munmap(mapping, sizeof *map->file);
    return problem;
}

const char *usage_map_open(struct usage_map *map, const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0 && errno == ENOENT)
        fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_CREAT, 0666);
    if (fd < 0)
        return strerror(errno);
    struct usage_map opened = {.path = realpath(path, NULL)};
    const char *problem;
    if (opened.path)
        problem = map_file(&opened, fd);
    else
        problem = strerror(errno);
    close(fd);
    if (problem)
        free(opened.path);
    else
        *map = opened;
    return problem;
}

bool usage_map_open_private(struct usage_map *map)
{
    *map = (struct usage_map){.file = calloc(1, sizeof *map->file)};
    if (map->file)
        map->file->n_slots = 1;
    return map->file;
}

void usage_map_note_uncharged(const struct usage_map *map)
{
    map->file->uncharged[map->slot / 64] |= bit_of(map->slot);
}

uint64_t usage_map_total(const struct usage_map *map, const _Atomic uint64_t column[USAGE_SLOTS])
{
    const struct usage_file *file = map->file;
    uint64_t total = 0, n_slots = min64(file->n_slots, USAGE_SLOTS);
    if (n_slots == 1)
        return column[0];
    for (unsigned first = 0; first < n_slots; first += 64)
        for (uint64_t bits = occupied(file, first, n_slots); bits; bits &= bits - 1)
            total = saturating_add(total, column[first + (unsigned)__builtin_ctzll(bits)]);
    return total;
}

void usage_map_recount(const struct usage_map *map, const struct usage_card *card)
{
    for (unsigned first = 0; first < USAGE_SLOTS; first += 64) {
        for (uint64_t bits = map->file->vacant[first / 64]; bits; bits &= bits - 1) {
            unsigned index = first + (unsigned)__builtin_ctzll(bits);
            if (card->bytes[index])
                map->file->vacant[index / 64] &= ~bit_of(index);
        }
    }
}

/* Frees the slot if no process has it locked. */
static void vacate(struct usage_file *file, int fd, unsigned index)
{
    if (!usage_map_lock(fd, index, F_RDLCK))
        return;
    clear_slot(file, index);
    file->vacant[index / 64] |= bit_of(index);
    usage_map_lock(fd, index, F_UNLCK);
}

void usage_map_sweep(const struct usage_map *map)
{
    uint64_t n_slots = min64(map->file->n_slots, USAGE_SLOTS);
    if (n_slots <= 1 || !map->path)
        return;
    int fd = open(map->path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return;
    /* If our own slot looks free, the path now names another file, whose locks mean nothing. */
    bool same_file = !usage_map_lock(fd, map->slot, F_RDLCK);
    for (unsigned first = 0; same_file && first < n_slots; first += 64)
        for (uint64_t bits = occupied(map->file, first, n_slots); bits; bits &= bits - 1)
            vacate(map->file, fd, first + (unsigned)__builtin_ctzll(bits));
    close(fd);
}
