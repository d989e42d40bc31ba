#include "models.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct model models[] = {
    {"t4", "Tesla T4", 15360, 443, 40, 0x1eb8, 75, 0, {0}, false},
    {"a10", "NVIDIA A10", 23028, 525, 72, 0x2236, 86, 0, {0}, false},
    {"a30", "NVIDIA A30", 24576, 514, 56, 0x20b7, 80, 4, {6, 12, 24}, false},
    {"a100-40gb", "NVIDIA A100-SXM4-40GB", 40960, 620, 108, 0x20b0, 80, 8, {5, 10, 20, 40}, false},
    {"a100-pcie-40gb",
     "NVIDIA A100-PCIE-40GB",
     40960,
     620,
     108,
     0x20f1,
     80,
     8,
     {5, 10, 20, 40},
     false},
    {"a100-80gb", "NVIDIA A100-SXM4-80GB", 81920, 882, 108, 0x20b2, 80, 8, {10, 20, 40, 80}, false},
    {"h100-80gb", "NVIDIA H100 80GB HBM3", 81559, 564, 132, 0x2330, 90, 8, {10, 20, 40, 80}, true},
    {"h200-141gb", "NVIDIA H200", 143771, 615, 132, 0x2335, 90, 8, {18, 35, 71, 141}, false},
    {"rtx-pro-6000",
     "NVIDIA RTX PRO 6000 Blackwell Server Edition",
     97887,
     637,
     188,
     0x2bb5,
     120,
     4,
     {24, 48, 96},
     false},
};

enum { N_MODELS = sizeof models / sizeof *models };

static const struct model *model_find(const char *key, size_t length)
{
    for (size_t i = 0; i < N_MODELS; i++)
        if (strlen(models[i].key) == length && memcmp(models[i].key, key, length) == 0)
            return &models[i];
    return NULL;
}

static CUuuid make_uuid(const char *seed, unsigned index)
{
    const uint64_t fnv_prime = 0x100000001b3;
    uint64_t hash = 0xcbf29ce484222325;
    for (; *seed; seed++)
        hash = (hash ^ (unsigned char)*seed) * fnv_prime;
    CUuuid uuid;
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        hash = (hash ^ hash >> 29 ^ index) * 0x9e3779b97f4a7c15;
        uuid.bytes[i] = (char)(hash >> 56);
    }
    return uuid;
}

unsigned models_parse(const char *list, const char *seed, struct card cards[MAX_CARDS])
{
    unsigned n = 0;
    do {
        size_t length = strcspn(list, ":,");
        const struct model *model = model_find(list, length);
        unsigned long count = 1;
        list += length;
        if (*list == ':') {
            char *end;
            count = strtoul(list + 1, &end, 10);
            list = end;
        }
        if (!model || count == 0 || count > MAX_CARDS - n || (*list && *list != ','))
            return 0;
        for (; count > 0; count--, n++)
            cards[n] =
                (struct card){.model = *model, .uuid = make_uuid(seed, n), .persistent = true};
    } while (*list++);

    /* Real minor numbers need not follow indexes, so these never do. */
    for (unsigned i = 0; i < n; i++)
        cards[i].minor = n == 1 ? 1 : (i + 1) % n;
    return n;
}

void models_complain(const char *list)
{
    fprintf(stderr,
            "kerf-sim: KERF_SIM_GPUS=%s: want none, or MODEL[:COUNT],... for 1 to %d cards, of:",
            list, MAX_CARDS);
    for (size_t i = 0; i < N_MODELS; i++)
        fprintf(stderr, " %s", models[i].key);
    fputc('\n', stderr);
}
