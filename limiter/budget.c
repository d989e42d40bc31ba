#include "budget.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "os.h"

enum { CHARGE_ATTEMPTS = 8 };

static struct usage_file *file;
static unsigned slot;
static char file_path[PATH_MAX]; /* Empty for a private budget. */

/* These locks belong to the open file, not to a PID or a descriptor. A mapping keeps the file
 * open, so the slot outlasts a program that closes every descriptor, and ends with its memory.
 */
static bool lock_slot(int fd, unsigned index, short type)
{
    struct flock lock = {.l_type = type, .l_start = index, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

static void clear_slot(unsigned index)
{
    for (struct usage_card *card = file->cards; card < file->cards + USAGE_CARDS; card++)
        if (card->bytes[index] || card->overhead[index] || card->queued[index])
            card->bytes[index] = card->overhead[index] = card->queued[index] = 0;
}

static const char *claim_slot(int fd)
{
    file->magic = USAGE_MAGIC;
    file->launches++;
    for (slot = 0; slot < USAGE_SLOTS; slot++) {
        if (lock_slot(fd, slot, F_WRLCK)) {
            clear_slot(slot);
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

static const char *map_file(int fd)
{
    /* A mixture of zeroes and the magic is another process writing it just now. */
    uint64_t magic = 0;
    if (pread(fd, &magic, sizeof magic, 0) > 0 && magic & ~USAGE_MAGIC)
        return "it is in another format";
    /* With its blocks allocated now, a full disk cannot turn a later store into SIGBUS. */
    if (lseek(fd, 0, SEEK_END) < (off_t)sizeof *file &&
        TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, sizeof *file)) < 0 &&
        (errno != EOPNOTSUPP || ftruncate(fd, sizeof *file) < 0))
        return strerror(errno);
    void *mapping = mmap(NULL, sizeof *file, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        return strerror(errno);
    madvise(mapping, sizeof *file, MADV_DONTFORK); /* A child must not keep our slot alive. */
    file = mapping;
    const char *problem = claim_slot(fd);
    if (problem)
        munmap(mapping, sizeof *file);
    return problem;
}

const char *budget_open(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0 && errno == ENOENT)
        fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_CREAT, 0666);
    if (fd < 0)
        return strerror(errno);
    const char *problem = realpath(path, file_path) ? map_file(fd) : strerror(errno);
    close(fd);
    return problem;
}

bool budget_open_private(void)
{
    file_path[0] = '\0';
    slot = 0;
    if ((file = calloc(1, sizeof *file)))
        file->n_slots = 1;
    return file;
}

struct usage_card *budget_card(unsigned index)
{
    return &file->cards[index];
}

void budget_note_launch(void)
{
    file->launches++;
}

unsigned budget_slot(void)
{
    return slot;
}

uint64_t budget_total(const _Atomic uint64_t column[USAGE_SLOTS])
{
    uint64_t total = 0;
    for (uint64_t i = 0, n = least(file->n_slots, USAGE_SLOTS); i < n; i++)
        total = sum(total, column[i]);
    return total;
}

bool budget_charge(struct usage_card *card, uint64_t bytes, uint64_t limit)
{
    for (unsigned attempt = 1; attempt <= CHARGE_ATTEMPTS; attempt++) {
        /* Looking first keeps a hopeless request from crowding out others for an instant. */
        if (bytes > excess(limit, budget_total(card->bytes)) || bytes > INT64_MAX)
            return false;
        card->bytes[slot] += bytes;
        if (budget_total(card->bytes) <= limit)
            return true;
        card->bytes[slot] -= bytes;
        os_sleep(os_clock(CLOCK_MONOTONIC) % (50 * MICROSECOND * attempt));
    }
    return false;
}

void budget_amend(struct usage_card *card, uint64_t from, uint64_t to)
{
    if (from != to)
        card->bytes[slot] += to - from;
}

void budget_sweep(void)
{
    uint64_t n_slots = least(file->n_slots, USAGE_SLOTS);
    int fd = n_slots > 1 && file_path[0] ? open(file_path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW) : -1;
    if (fd < 0)
        return;
    /* If our own slot looks free, the path now names another file, whose locks tell nothing. */
    bool same_file = !lock_slot(fd, slot, F_RDLCK);
    for (unsigned i = 0; same_file && i < n_slots; i++) {
        if (lock_slot(fd, i, F_RDLCK)) {
            clear_slot(i);
            lock_slot(fd, i, F_UNLCK);
        }
    }
    close(fd);
}
