/*
 * Finds out whether a 404 means that the cluster does not serve a kind. Something else may have
 * sent it, such as a proxy with no route, and to believe that would make every object seem deleted.
 */
#pragma once

#include "kube/client.h"

/* Whether a cluster may lack the collection: a CRD defines it, or it is in alpha or beta. */
bool kind_is_optional(const char *path);

/* `doubt` is NULL if the kind is absent, and otherwise says why that cannot be believed. */
typedef void absence_fn(void *arg, const char *doubt);

/* Asks the API server about an optional kind whose list was answered with 404. */
void absence_confirm(struct kube *kube, const char *path, absence_fn *done, void *arg);
