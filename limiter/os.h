/* Clocks, locks and files, from only those parts of the C library that glibc 2.17 has. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define MIB ((uint64_t)1 << 20)
#define MICROSECOND ((uint64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

static inline uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* a - b, or 0. */
static inline uint64_t excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* These two stop at UINT64_MAX, which no budget has room for. */
static inline uint64_t sum(uint64_t a, uint64_t b)
{
    return __builtin_add_overflow(a, b, &a) ? UINT64_MAX : a;
}

static inline uint64_t product(uint64_t a, uint64_t b)
{
    return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a;
}

static inline uint64_t round_up(uint64_t a, uint64_t step)
{
    return sum(a, step - 1) / step * step;
}

static inline uint64_t os_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* Holds the mutex until the end of the scope. */
#define LOCK(mutex) \
    __attribute__((cleanup(os_unlock), unused)) struct held held_lock = os_lock(mutex)

struct held {
    pthread_mutex_t *mutex;
};

static inline struct held os_lock(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return (struct held){mutex};
}

static inline void os_unlock(struct held *held)
{
    pthread_mutex_unlock(held->mutex);
}

/* A signal may cut it short. */
void os_sleep(uint64_t ns);

/* Reads a whole file as a string. False, with errno set, if it cannot or the file is too long. */
bool os_read_text(const char *path, char *text, size_t size);
