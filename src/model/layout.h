/* Cards that are cut into MIG or MPS slices, and their stored form. */
#pragma once

#include "base/json.h"
#include "base/text.h"

enum {
    MAX_POSITIONS = 16, /* a MIG card's memory slices; 8 on every card so far */
    MAX_PROFILES = 32,
    MAX_CUTS = 64, /* on a card */
    MPS_MIB_PER_GB = 1000,
};

/* A shape of MIG slice that the driver offers. */
struct profile {
    char *name;      /* as in the resource's name: "1g.5gb", "1g.5gb.me" */
    int32_t memory;  /* MiB */
    int32_t compute; /* slices */
    int32_t size;    /* positions that it covers */
    int32_t most;    /* on one card */
    uint32_t starts; /* a bit for each position at which it may start */
};

/* One slice. Its card, profile and start name it for as long as it exists. */
struct cut {
    char *profile; /* for MPS "10gb" */
    char *uuid;    /* the driver's; NULL in a plan and for MPS */
    int32_t start; /* for MPS any number below MAX_CUTS that no other slice of the card has */
    bool used;     /* by a live pod that kubelet gave it to, or by any process */
    bool listed;   /* kubelet has it in its list of devices */
};

struct layout {
    char *uuid, *type;
    int32_t index;
    bool mps, healthy;
    int32_t memory, most; /* MPS only: the MiB that can be sold, and in how many slices */
    struct profile *profiles;
    struct cut *cuts;
    size_t n_profiles, n_cuts;
};

/* A node's. A plan has only `uuid` and `cuts` of each. A zeroed struct is empty. */
struct layouts {
    struct layout *items;
    size_t count;
};

/* These copy the strings. layouts_add() takes no profiles or cuts. */
struct layout *layouts_add(struct layouts *layouts, struct layout layout);
void layout_add_profile(struct layout *layout, struct profile profile);
void layout_add_cut(struct layout *layout, struct cut cut);
void layouts_done(struct layouts *layouts);

/* Each yields NULL if there is none. `layout` may be NULL. */
struct layout *layouts_find(const struct layouts *layouts, const char *uuid);
const struct profile *layout_profile(const struct layout *layout, const char *name);
struct cut *layout_cut(const struct layout *layout, const char *profile, int32_t start);

/* JSON. The caller frees it. */
char *layouts_encode(const struct layouts *layouts);

/* Fills an empty `layouts`. */
int layouts_decode(struct layouts *layouts, const char *text, struct error *err);

/* What a booking calls the slice: "UUID-PROFILE-START". The caller frees it. */
char *cut_id(const struct layout *layout, const struct cut *cut);

/* "nvidia.com/mig-1g.5gb" or "nvidia.com/gpu-10gb". The caller frees it. */
char *cut_resource(const struct layout *layout, const struct cut *cut);

/* The profile that a resource's name asks for, as a part of that name. NULL if it is no slice. */
const char *resource_profile(const char *resource);

/* The MiB of an MPS profile, or 0 if it is none. */
int32_t mps_memory(const char *profile);

/* A bit for each position that a MIG slice would cover. */
static inline uint32_t profile_positions(const struct profile *profile, int start)
{
    return ((1U << profile->size) - 1) << start;
}

/* Likewise. One of a profile that the card does not list is taken to cover all. */
static inline uint32_t cut_positions(const struct layout *layout, const struct cut *cut)
{
    const struct profile *profile = layout_profile(layout, cut->profile);
    return profile && cut->start < MAX_POSITIONS ? profile_positions(profile, cut->start)
                                                 : UINT32_MAX;
}
