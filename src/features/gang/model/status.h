#pragma once

#include "features/gang/model/gang.h"

/*
 * The fields of its PodGroup's status that must change, or NULL if none must. It is NULL too if
 * another controller writes that status. The caller owns the result.
 */
json_t *gang_status_changes(const struct gang *gang);
