/* A running 64-bit hash, for telling states apart. Start from any number. Not cryptographic. */
#pragma once

#include "base/text.h"

/* The finalizer of SplitMix64: each bit of the input moves half the bits of the result. */
static inline uint64_t hash_number(uint64_t hash, uint64_t number)
{
    uint64_t x = (hash + UINT64_C(0x9e3779b97f4a7c15)) ^ number;
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

static inline uint64_t hash_numbers(uint64_t hash, const int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hash = hash_number(hash, (uint64_t)numbers[i]);
    return hash;
}

#define HASH_ALL(hash, ...) \
    hash_numbers(hash, (const int64_t[]){__VA_ARGS__}, LENGTH(((int64_t[]){__VA_ARGS__})))

/* NULL counts as empty. */
static inline uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; text && *text; text++)
        hash = hash_number(hash, (unsigned char)*text);
    return hash_number(hash, 0);
}

static inline uint64_t hash_strings(uint64_t hash, const struct strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        hash = hash_text(hash, list->items[i]);
    return hash_number(hash, list->count);
}
