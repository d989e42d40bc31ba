/*
 * A claim's booking: the devices of kerf's driver in its `status.allocation`.
 *
 * Without feature gates a result has no room for amounts. So control adds an opaque setting of the
 * kind Booking, with each device's ID and amounts. It is marked as coming from the class, which no
 * user's setting can be. An allocation that another allocator made has no such setting, and its
 * amounts are read from the claim's requests.
 */
#pragma once

#include "base/json.h"

/* One of the allocation's results. */
struct booked_device {
    char *request;  /* "NAME" or "NAME/ALTERNATIVE" */
    char *name;     /* dra_device_name() */
    char *id;       /* dra_device_id(); NULL if another allocator chose the device */
    int32_t memory; /* MiB; 0 for all of the device's, which only another allocator leaves open */
    int32_t cores;  /* the container's limit. A loan does not book them */
    const json_t *tolerations; /* only for writing, and borrowed: evictions go by the result's */
    bool is_mig;
    bool admin_access; /* it books nothing, and has no limit */
};

/* A zeroed struct is empty. It owns its strings. */
struct claim_booking {
    char *node; /* the name of the pool; NULL unless the claim has devices of kerf's driver */
    struct booked_device *devices;
    size_t count;
    bool is_by_kerf, is_loan;
};

void claim_booking_done(struct claim_booking *booking);

/* Fills an empty `booking` from a ResourceClaim. After a failure it has what could be read. */
int claim_booking_read(struct claim_booking *booking, const json_t *claim, struct error *err);

/* The reverse: a `status.allocation`. Each device needs its `id` and its memory. */
json_t *claim_booking_write(const struct claim_booking *booking);

/* The parts of a ResourceClaim that are read of it, here and by control. */
extern const struct field_mask claim_mask[];
