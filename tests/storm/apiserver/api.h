/*
 * Kubernetes' API server in memory. conformance.py holds it to the real one.
 *
 *   url.c       what a URL names and selects
 *   objects.c   create, read, update, patch and delete
 *   rules.c     each kind's defaults and validation
 *   pods.c      Binding, Eviction, and graceful deletion
 *   lists.c     lists and watches
 *   console.c   requests from the standard input, for the conformance cases
 */
#pragma once

#include "apiserver/store.h"

#define MERGE_PATCH "application/merge-patch+json"
#define JSON_PATCH "application/json-patch+json"
#define APPLY_PATCH "application/apply-patch+yaml"

struct api_reply {
    int status, retry_after;
    json_t *body; /* owned */
};

void api_reply_done(struct api_reply *reply);

/* Anything but a watch. `text` is a URL from its path on. `content_type` matters only to a PATCH.
 */
struct api_reply api_call(const char *method, const char *text, const char *content_type,
                          const json_t *body);

/* For the models: takes `body`, merges if it is a PATCH, and returns the status. */
int api_write(const char *method, json_t *body, const char *url_format, ...) PRINTF(3, 4);

/* A reply with a Status. */
struct api_reply api_fail(int status, const char *format, ...) PRINTF(2, 3);

/* A real server may end a page before its limit. This one does after so many items, unless 0. */
void api_set_page_size(size_t items);

bool api_is_watch(const char *url);

/* Takes an event with its newline. `is_last` ends the watch, which must still be closed. */
typedef void api_event_fn(void *arg, const char *line, bool is_last);

/* NULL if the kind is absent. The events since the URL's version come before it returns. */
struct api_watch *api_watch_open(const char *text, api_event_fn *take, void *arg);
void api_watch_bookmark(const struct api_watch *watch);
void api_watch_close(struct api_watch *watch);

/* Whether `labels` has all that a selector's matchLabels asks for. */
bool labels_match(const json_t *wanted, const json_t *labels);

/* The present time, to the second. */
json_t *api_time(void);

/* The conditions of `pod`, with this one put last. The caller owns the result. */
json_t *conditions_with(const json_t *pod, const char *type, bool holds);
bool pod_has_condition(const json_t *pod, const char *type);
bool pod_has_ended(const json_t *pod);

/* Serves the standard input until it ends. */
void console_serve(void);
