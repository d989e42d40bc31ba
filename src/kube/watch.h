/*
 * Follows a collection for as long as the process lives: lists it, watches from there, resumes
 * from the last version or bookmark when the connection ends or falls silent, and lists again
 * when that version has expired. It keeps no objects.
 *
 * Only the informer starts watches. To follow a kind of object, use informer.h.
 */
#pragma once

#include "kube/list.h"

/* Objects are borrowed. The query's mask must keep metadata.resourceVersion. */
struct watch_handler {
    void (*put)(void *arg, json_t *object);
    void (*remove)(void *arg, json_t *object);

    /* A list starts. When one has ended, whatever was not put since its start is gone. */
    void (*listing)(void *arg);
    void (*listed)(void *arg);
};

/* Bookmarks come about once a minute, so a watch that is silent for longer is taken for dead. */
enum { WATCH_SILENCE_MS = 75000 };

struct watch *watch_start(struct kube *kube, const struct kube_query *query,
                          const struct watch_handler *handler, void *arg);

/* False until a list has ended, and again from when the next one is known to be needed. */
bool watch_is_synced(const struct watch *watch);

/*
 * True while the kind has no CRD. It counts as an empty list, and is looked for every 10 s. Any
 * other 404 is a failure, which leaves what was last seen as it is.
 */
bool watch_is_absent(const struct watch *watch);
void watch_relist(struct watch *watch);
void watch_set_silence(struct watch *watch, int64_t silence_ms);

/* "PATH" or "PATH: why it last failed". The caller frees it. */
char *watch_describe(const struct watch *watch);

/* One of the process's watches that has never ended a list, or NULL. */
const struct watch *watches_unlisted(const struct kube *kube);

/* How many of the process's watches are between a failure and their recovery. */
size_t watches_failing(const struct kube *kube);

/* One of them that has failed and has not been open again for a moment, or NULL. */
const struct watch *watches_broken(const struct kube *kube);

/* Has each watch resume on a new connection at once, for when the old ones may be dead. */
void watches_reconnect(struct kube *kube);
