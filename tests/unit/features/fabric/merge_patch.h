/* A JSON merge patch, for the models that stand in for the API server. */
#pragma once

#include "base/json.h"

static inline void merge(json_t *object, json_t *patch)
{
    const char *key;
    json_t *value;
    json_object_foreach (patch, key, value) {
        if (json_is_null(value))
            json_object_del(object, key);
        else if (json_is_object(value))
            merge(json_object_get(object, key), value);
        else
            json_object_set(object, key, value);
    }
}
