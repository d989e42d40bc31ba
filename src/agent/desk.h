/* Answers those of kubelet's calls whose answer depends on the container that they are for. */
#pragma once

#include "agent/lookup.h"
#include "agent/plugin.h"

/* The argument of a plugin of `desk_kind`. It must outlast the calls in flight. */
struct desk {
    struct kubelet *kubelet;
    const char *resource;

    /* Fills in one container's answer. `ids` are those that kubelet chose. */
    int (*grant)(void *arg, const struct admission *admission, const struct caller *caller,
                 const Dp__Ids *ids, Dp__Edits *edits, struct error *err);

    /* Stands in for admit_prefer(), unless it is NULL. */
    void (*steer)(void *arg, const struct admission *admission, const struct caller *caller,
                  const struct strings *available, size_t wanted, struct strings *out);

    void (*link_changed)(void *arg); /* may be NULL */
    void *arg;
    bool serves_strangers; /* with no caller found, `grant` gets NULL and is still asked */
};

/* The second also checks, before a container starts, that it got its own GRANT_STAMP. */
extern const struct plugin_kind desk_kind, checking_desk_kind;
