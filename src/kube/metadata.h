/*
 * Adds to the metadata of an object whose spec must stay the same byte for byte.
 *
 * The API server compares the raw JSON in a ResourceClaim's settings, and any patch or update in
 * JSON writes that anew. If it was stored with spaces, the write is refused as a change of the
 * spec. The binary encoding carries those bytes as they are, so it is used after such a refusal.
 */
#pragma once

#include "kube/client.h"

/* Exactly one of `finalizer` and `annotation` is set. The strings must be constants. */
struct metadata_change {
    const char *finalizer;
    bool has_finalizers;    /* the object has others */
    const char *annotation; /* it is set to the time */
    int64_t version;        /* of the object; if it has changed since, the reply is a 409 */
};

/* As for kube_write(). A good reply has the object. */
void kube_add_metadata(struct kube *kube, const char *path, struct metadata_change change,
                       kube_done_fn *done, void *arg);
