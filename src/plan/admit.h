/*
 * Which container kubelet is admitting. Its calls carry only device IDs, but it admits one pod at
 * a time, containers in order, and checkpoints each answer. So the caller is the one live pod
 * that kubelet knows and has not finished serving.
 */
#pragma once

#include "model/card.h"
#include "model/pod.h"

/* A container for which kubelet has checkpointed an answer. */
struct served {
    char *uid, *container, *resource;
    char *stamp; /* whom that answer was meant for, as "UID/container"; NULL if another plugin's */
    struct strings ids;
};

/* Read in this order, so that each part is at least as fresh as the one before. */
struct admission {
    struct served *served;
    size_t n_served;
    struct strings registered; /* the devices that kubelet lists as healthy */
    struct strings known;      /* the UIDs of kubelet's pods */
    struct pod **pods;         /* the node's live pods that ask for cards */
    size_t n_pods;
    struct grants
        *bookings; /* each pod's from before admit_narrow(), if they have been through it */
    size_t n_bookings;
};

void admission_done(struct admission *admission);

/*
 * Makes a pod's units of one resource its `requests`, and their part of its booking its `grants`.
 * All that follows then works for that resource as it does for shares.
 */
void admit_narrow(struct pod *pod, const char *resource);

/* The first of the containers that a call is for; the others follow it in pod->requests. */
struct caller {
    const struct pod *pod;
    const struct request *request;
};

/* Counts the pods whose next containers ask for `counts` cards. `ret` is good if there is one. */
size_t admit_find(const struct admission *admission, const size_t *counts, size_t n_counts,
                  struct caller *ret);

/* The same without pods that were admitted before, which match if the checkpoint has lost them. */
size_t admit_find_new(const struct admission *admission, const size_t *counts, size_t n_counts,
                      struct caller *ret);

/* The last guard: the pod must have a booking, which must fit beside those admitted before. */
int admit_check(const struct admission *admission, const struct pod *pod, const struct cards *cards,
                struct error *err);

/* Before a container starts: whoever holds these IDs must have been given its own answer. */
int admit_verify(const struct admission *admission, char *const *ids, size_t n_ids,
                 struct error *err);

/* The pod's first container that is not served yet, or NULL. */
const struct request *admit_next(const struct admission *admission, const struct pod *pod);

/* Adds to `out` the free IDs that kubelet should take: "BOOKED-N" for each booked device. */
void admit_prefer(const struct admission *admission, const struct caller *caller,
                  const struct strings *available, size_t wanted, struct strings *out);
