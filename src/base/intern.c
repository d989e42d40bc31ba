#include "base/intern.h"

#include <pthread.h>
#include <uthash.h>

#include "base/util.h"

struct interned {
    UT_hash_handle hh;
    size_t n_users;
    _Alignas(max_align_t) char bytes[];
};

static struct interned *table;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static char *share(const void *bytes, size_t size)
{
    struct interned *entry;
    pthread_mutex_lock(&lock);
    HASH_FIND(hh, table, bytes, size, entry);
    if (!entry) {
        entry = xcalloc(1, sizeof *entry + size);
        memcpy(entry->bytes, bytes, size);
        HASH_ADD_KEYPTR(hh, table, entry->bytes, size, entry);
    }
    entry->n_users++;
    pthread_mutex_unlock(&lock);
    return entry->bytes;
}

/* Returns false unless these very bytes are the shared copy. */
static bool release(const void *bytes, size_t size)
{
    struct interned *entry;
    pthread_mutex_lock(&lock);
    HASH_FIND(hh, table, bytes, size, entry);
    bool is_shared = entry && entry->bytes == bytes;
    if (is_shared && --entry->n_users == 0) {
        HASH_DEL(table, entry);
        free(entry);
    }
    pthread_mutex_unlock(&lock);
    return is_shared;
}

char *intern(const char *text)
{
    if (!text)
        return NULL;
    return share(text, strlen(text) + 1);
}

void intern_free(char *text)
{
    if (text && !release(text, strlen(text) + 1))
        free(text);
}

const void *intern_bytes(const void *bytes, size_t size)
{
    return share(bytes, size);
}

void intern_bytes_free(const void *bytes, size_t size)
{
    if (bytes)
        release(bytes, size);
}
