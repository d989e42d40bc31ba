/* Finds which pod and container a process of the node belongs to. */
#pragma once

#include <stdint.h>

enum { OWNER_NAME_SIZE = 64 };

/* What the process's files say. A field is empty where they say nothing. */
struct owner {
    char pod[OWNER_NAME_SIZE]; /* a UID, by its control group, which a process cannot leave */
    char granted_pod[OWNER_NAME_SIZE], container[OWNER_NAME_SIZE]; /* by its usage file */
};

/* Reads the text of /proc/PID/cgroup and /proc/PID/mountinfo. */
struct owner owner_parse(const char *cgroups, const char *mounts);

/* The count in the usage file of the process's container, or 0. */
uint64_t owner_launches(const struct owner *owner, const char *state_dir);

/* Reading /proc can block, so call it off the loop. */
struct owner owner_read(const char *host_root, unsigned pid);
