/*
 * The agent's files on the node. Kubelet mounts them again whenever a container restarts, so they
 * outlive the agent, and no later release may move them.
 *
 *     lib/libkerf-limit-HASH.so      one for each build, since a library in use must not change
 *     lib/ld.so.preload
 *     containers/UID_NAME/grant/limits
 *     containers/UID_NAME/grant/contention
 *     containers/UID_NAME/usage      shared by the container's processes, who can write anything
 */
#pragma once

#include "base/error.h"
#include "limiter_files.h"

/* Where a container sees the library. */
#define GUEST_LIMITER "/usr/local/kerf/libkerf-limit.so"

/* Copies the limiter that came with this program into the store. The caller frees the path. */
char *store_install(const char *state_dir, struct error *err);

/* The caller frees these. */
char *store_preload_path(const char *state_dir);
char *store_container_folder(const char *state_dir, const char *uid, const char *container);

/* Writes a container's files. A usage file that exists is kept. */
int store_put_container(const char *folder, const char *limits, struct error *err);

/* Removes the folders of pods that are gone, once they are some minutes old. */
void store_tidy(const char *state_dir, bool (*is_alive)(void *arg, const char *uid), void *arg);
