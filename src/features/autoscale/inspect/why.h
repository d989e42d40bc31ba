/* Adds the step `scale-up` to `kerf why`, where the feature is on. */
#pragma once

#include "inspect/hooks.h"

extern const struct inspect_hooks autoscale_inspect;
