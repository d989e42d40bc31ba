/*
 * The amounts that a claim's request names in `capacity.requests`.
 *
 * An API server without the gate DRAConsumableCapacity drops that field with no word, and a claim
 * for 3000Mi would get a whole card. A webhook still sees it, so kerf's copies it into an opaque
 * setting of the claim, which every API server keeps.
 */
#pragma once

#include "base/json.h"

/*
 * `devices` is a claim's spec.devices, and `request` is "NAME" or "NAME/ALTERNATIVE". Returns that
 * request's `exactly` or that alternative, or NULL. The result is borrowed.
 */
json_t *claim_find_request(const json_t *devices, const char *request);

/* For the `requests` of a setting or a constraint: none mean all, and one means its alternatives.
 */
bool names_cover(const json_t *names, const char *request);

/* The request's amounts by name, from the field or else from the copy. NULL if it names none. */
json_t *capacity_of_request(const json_t *devices, const char *request);

/* Whether an item of `devices.config` is such a copy. */
bool capacity_is_copy(const json_t *config);

/* Makes the copy for one request, in place of any that it had. */
void capacity_write_copy(json_t *devices, const char *request);

struct share_amounts {
    int32_t memory; /* MiB; 0 for all of the card's */
    int32_t cores;
};

/*
 * What `capacity`, which may be NULL, asks of a card, rounded up to whole MiB and cores. With no
 * amounts it asks for the whole card. With only memory, HAMi's class takes all cores, and
 * NVIDIA's none, which means no limit.
 */
int capacity_read_share(const json_t *capacity, bool as_hami, struct share_amounts *ret,
                        struct error *err);

/* One amount, in whole `unit`s, rounded up. */
int capacity_read_amount(const json_t *value, int64_t unit, int64_t *ret, struct error *err);
