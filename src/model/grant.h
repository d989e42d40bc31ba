/* The shares of cards that a pod's containers hold, and their stored form. */
#pragma once

#include "model/request.h"

/* One container's share of one card. */
struct grant {
    char *uuid;
    int32_t memory, cores;
    uint16_t position; /* of the container */
    uint8_t kind;
};

/* In the order of the containers. A zeroed struct is empty. */
struct grants {
    struct grant *items;
    size_t count;
    bool loan; /* of compute that others have booked; then each grant has 0 cores */
};

struct load {
    int64_t slots, memory, cores;
};

#define UNLIMITED INT64_MAX
#define NO_LIMIT ((struct load){UNLIMITED, UNLIMITED, UNLIMITED})

void grants_add(struct grants *grants, struct grant grant); /* copies the UUID */
void grants_done(struct grants *grants);

/*
 * What the pod holds of one card: the most that its containers use at any one time. Init
 * containers run one by one beside the sidecars before them, and count for nothing once `started`.
 * With no `uuid` it is the same over all cards together, as a quota counts it.
 */
struct load grants_load(const struct grants *grants, const char *uuid, bool started);

/* "uuid,NVIDIA,MiB,cores:" for each card, and ";" after each container. The caller frees it. */
char *grants_encode(const struct grants *grants, size_t n_containers);

/* Fills an empty `grants`. Positions are those in the text, and each kind is CONTAINER_APP. */
int grants_decode(struct grants *grants, const char *text, struct error *err);

/*
 * Gives the containers' entries to `requests` in order, since HAMi does not always leave an empty
 * entry for a container without cards. Changes nothing, and yields false, unless the counts agree.
 */
bool grants_match(struct grants *grants, const struct request *requests, size_t n_requests);

static inline void load_add(struct load *sum, struct load more)
{
    sum->slots += more.slots;
    sum->memory += more.memory;
    sum->cores += more.cores;
}

static inline bool load_equal(struct load a, struct load b)
{
    return a.slots == b.slots && a.memory == b.memory && a.cores == b.cores;
}

static inline struct load grant_load(const struct grant *grant)
{
    return (struct load){1, grant->memory, grant->cores};
}
