/* The stored days and the agents' reports, in kerf's namespace. They are read as a stream. */
#pragma once

#include "features/usage/model/calendar.h"
#include "features/usage/model/node_report.h"
#include "kube/list.h"

/* The strings are borrowed. */
struct stored_day {
    const char *name, *version; /* of its ConfigMap */
    int32_t day;                /* 0 if the ConfigMap does not say */
    int64_t until;
    const char *rows;
};

struct stored_report {
    const char *node, *version;
    const struct node_report *report; /* NULL if it is malformed */
    const char *fault;
};

struct store_reader {
    /* A day may lie outside the range: its ConfigMap is used again after USAGE_KEPT_DAYS. */
    void (*day)(void *arg, const struct stored_day *day);
    void (*report)(void *arg, const struct stored_report *report);
    void (*done)(void *arg, const struct error *err); /* `err` is NULL if all was read */
};

/* Reads these days, and then all reports. `reader` and `namespace` must last until `done`. */
void store_read(struct kube *kube, const char *namespace, struct day_range days,
                const struct store_reader *reader, void *arg);

/* `version` is that of the ConfigMap which the day replaces, or NULL if there is none. */
void store_write_day(struct kube *kube, const char *namespace, const struct stored_day *day,
                     kube_done_fn *done, void *arg);

void store_write_report(struct kube *kube, const char *namespace, const char *node,
                        const char *text, kube_done_fn *done, void *arg);

/* Unless it has changed since that version. A failure is left for the next time. */
void store_delete_report(struct kube *kube, const char *namespace, const char *node,
                         const char *version);

/* For following the reports. The caller frees the path. */
char *store_reports_path(const char *namespace);
extern const struct field_mask stored_report_mask[];
void store_visit_report(const json_t *lease, void (*visit)(void *, const struct stored_report *),
                        void *arg);
