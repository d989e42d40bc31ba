/* CUDA gives a card's UUID as 16 bytes; NVML, the container runtime and kerf give it as text. */
#pragma once

#include "nvidia/cuda.h"

#define GPU_UUID_SIZE sizeof "GPU-01234567-89ab-cdef-0123-456789abcdef"

static inline void gpu_uuid_format(const CUuuid *uuid, char text[GPU_UUID_SIZE])
{
    static const char pattern[] = "GPU-........-....-....-....-............";
    unsigned nibble = 0;
    for (size_t i = 0; i < sizeof pattern; i++) {
        text[i] = pattern[i];
        if (pattern[i] != '.')
            continue;
        unsigned char byte = (unsigned char)uuid->bytes[nibble / 2];
        text[i] = "0123456789abcdef"[nibble++ % 2 ? byte & 15 : byte >> 4];
    }
}
