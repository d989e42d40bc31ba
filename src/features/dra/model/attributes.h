/*
 * A card or a MIG slice as DRA shows it: its name, attributes and capacities, which are those of
 * NVIDIA's driver. One table serves the agent's ResourceSlices and control's selectors.
 */
#pragma once

#include "core/device.h"
#include "features/dra/cel/cel.h"
#include "features/dra/model/facts.h"

/* All is borrowed. What a NULL member would tell is unknown to selectors. */
struct dra_device {
    bool is_mig;
    bool is_expected; /* a card that has yet to be attached, so that only its model is known */
    bool as_hami;     /* a selector sees HAMi's driver. HAMi's domain can be read either way */
    const struct dra_model *model;
    const struct dra_card *card;       /* of a MIG slice, its parent */
    const struct device *shared;       /* a card as HAMi's annotation has it */
    const struct dra_profile *profile; /* of a MIG slice */
    int32_t start;                     /* likewise */
    const char *mig_uuid;              /* likewise; only the agent knows it */

    /* If set, it becomes true when something is read in which cards of one model differ. */
    bool *reads_identity;
};

/* A card of a node. `facts` may be NULL. */
struct dra_device dra_device_of_card(const struct dra_facts *facts, const struct device *shared);

/* The MIG slice with this partition_id(), which need not exist. False if `facts` has no such. */
bool dra_device_of_partition(const struct dra_facts *facts, const char *id, struct dra_device *ret);

/* "gpu-MINOR" or "gpu-MINOR-mig-1g5gb-ID-START". The caller frees it. */
char *dra_device_name(const struct dra_device *device);

/* The reverse: a card's UUID or a partition_id(), which the caller frees. NULL if there is none. */
char *dra_device_id(const struct dra_facts *facts, const char *name);

/* For cel_evaluate(). It borrows `device`. */
struct cel_device dra_device_for_cel(const struct dra_device *device);

/* Its name, attributes and the values of its capacities, as a ResourceSlice lists a device. */
json_t *dra_device_json(const struct dra_device *device);
