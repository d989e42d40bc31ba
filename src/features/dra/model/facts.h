/*
 * What selectors may ask about a node's cards, beyond what HAMi's annotation says.
 *
 * The agent publishes it in an annotation of the Node, and control reads that in place of the
 * ResourceSlices: kubelet deletes those at each of its starts, and they list no MIG slice that has
 * yet to be cut. A text that the driver cannot give is NULL.
 */
#pragma once

#include "base/json.h"

enum { NO_NUMBER = -1 };

/* A sort of MIG slice. */
struct dra_profile {
    char *name;  /* as in the resource's name: "1g.5gb.me" */
    char *title; /* as NVIDIA writes it: "1g.5gb+me" */
    int32_t id, memory /* MiB */, most /* on one card */;
    int32_t multiprocessors, copy_engines, decoders, encoders, jpeg_engines, ofa_engines;
};

/* What the cards of one model have in common. Versions have three parts: "8.0.0". */
struct dra_model {
    char *product, *brand, *architecture, *addressing_mode;
    char *capability, *driver_version, *cuda_version;
    struct dra_profile *profiles; /* only for cards that are cut into MIG slices */
    size_t n_profiles;
    uint64_t fingerprint; /* of all the above; set by dra_facts_decode() */
};

struct dra_card {
    char *uuid, *bus_id, *pcie_root;
    int32_t minor, numa /* or NO_NUMBER */;
    int32_t model; /* its place among the node's */
};

/* A zeroed struct is empty. It owns all its strings and lists. */
struct dra_facts {
    struct dra_model *models;
    struct dra_card *cards;
    size_t n_models, n_cards;
};

void dra_facts_done(struct dra_facts *facts);

/* JSON. The caller frees it. */
char *dra_facts_encode(const struct dra_facts *facts);

/* Fills an empty `facts`, which stays empty after a failure. */
int dra_facts_decode(struct dra_facts *facts, const char *text, struct error *err);

/* Each returns NULL if there is none, or if its first argument is NULL. */
const struct dra_card *dra_facts_card(const struct dra_facts *facts, const char *uuid);
const struct dra_profile *dra_model_profile(const struct dra_model *model, const char *name);
