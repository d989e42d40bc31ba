/* Versions as Semantic Versioning 2.0.0 spells and orders them: "1.2.3-rc.1+build". */
#pragma once

#include "base/util.h"

struct semver {
    uint64_t numbers[3];     /* major, minor and patch */
    const char *pre_release; /* points into the text, and ends at a '+' or its end. May be NULL */
};

bool semver_parse(const char *text, struct semver *ret);

/* -1, 0 or 1. */
int semver_compare(const struct semver *a, const struct semver *b);
