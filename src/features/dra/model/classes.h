/*
 * DeviceClasses, and which devices an option of a claim selects.
 *
 * A class is kerf's if its selectors rule out every driver but NVIDIA's and HAMi's. That is found
 * by evaluating them on devices of which only the driver is known, so an administrator's own class
 * for these drivers works like those of the chart.
 */
#pragma once

#include "features/dra/model/attributes.h"
#include "features/dra/model/spec.h"

struct device_class {
    char *name;
    struct device_selectors selectors;
    char *fault; /* in its selectors or its settings */
    bool is_kerfs, may_be_kerfs, as_hami;
    UT_hash_handle hh;
};

/* A zeroed struct has none. */
struct device_classes {
    struct device_class *by_name;
    uint64_t changes;
};

/* `object` is NULL if it is gone. */
void device_classes_put(struct device_classes *classes, const char *name, const json_t *object);
const struct device_class *device_classes_find(const struct device_classes *classes,
                                               const char *name);
void device_classes_done(struct device_classes *classes);

/* The result is kept in the option, and lasts until the classes change. */
const struct option_match *option_match(const struct device_classes *classes,
                                        const struct claim_option *option);

/* The owners of all its options, as bits. */
unsigned claim_spec_owners(const struct device_classes *classes, const struct claim_spec *spec);

/*
 * The class's selectors and then the option's, for an option that option_match() has found to be
 * kerf's. A MIG slice must also have the amounts that the option names.
 */
enum cel_result option_evaluate(const struct claim_option *option, struct dra_device device,
                                struct error *err);

/* Whether that is true of a card. `facts` may be NULL. It remembers the results for a few models.
 */
bool option_selects_card(const struct claim_option *option, const struct dra_facts *facts,
                         const struct device *card);
