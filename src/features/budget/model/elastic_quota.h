/* Elastic quotas, in the four spellings that kerf reads. */
#pragma once

#include "control/warnings.h"
#include "features/budget/model/charge.h"

#define NOS_GPU_MEMORY "nos.nebuly.com/gpu-memory"
#define KOORDINATOR_PREFIX "quota.scheduling.koordinator.sh/"

/* The group and version, the kind, the plural, and the function that reads what is its own. */
#define QUOTA_SPELLINGS(ROW)                                                                     \
    ROW(nos, "nos.nebuly.com/v1alpha1", "ElasticQuota", "elasticquotas", read_plain)             \
    ROW(composite, "nos.nebuly.com/v1alpha1", "CompositeElasticQuota", "compositeelasticquotas", \
        read_composite)                                                                          \
    ROW(plugins, "scheduling.x-k8s.io/v1alpha1", "ElasticQuota", "elasticquotas", read_plain)    \
    ROW(koordinator, "scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota", "elasticquotas",         \
        read_koordinator)

#define SPELLING_NUMBER(name, ...) SPELLING_##name,
enum spelling { QUOTA_SPELLINGS(SPELLING_NUMBER) N_SPELLINGS };

struct elastic_quota;

struct quota_spelling {
    const char *api_version, *kind, *plural;
    const char *full_kind; /* as struct object_ref has it */
    void (*read)(struct elastic_quota *quota, const json_t *object,
                 const struct settings *settings);
};

extern const struct quota_spelling quota_spellings[N_SPELLINGS];
extern const struct field_mask elastic_quota_mask[];

enum { NOT_NAMED = -1 };

/* One resource that `min` or `max` names, and that kerf counts. */
struct quota_amount {
    char *resource;
    enum unit unit;   /* for a slice FIRST_PARTITION_UNIT, until it is given a unit of its own */
    int64_t scale;    /* so many of the unit are one of the resource */
    int64_t min, max; /* in the unit, or NOT_NAMED */
};

/* A zeroed struct is empty. */
struct elastic_quota {
    const struct quota_spelling *spelling;
    char *namespace, *name, *uid;
    int64_t since;             /* when it was created */
    struct strings namespaces; /* that it is meant for; none if it is not to count */
    struct quota_amount *amounts;
    size_t n_amounts;
    struct warnings warnings; /* the hints name the resources that are not counted */
    uint64_t fingerprint;     /* of all this */
};

/* Fills an empty quota. What cannot be read is left out, and named in the warnings. */
void elastic_quota_read(struct elastic_quota *quota, const struct quota_spelling *spelling,
                        const char *namespace, const char *name, const json_t *object,
                        const struct settings *settings);
void elastic_quota_done(struct elastic_quota *quota);

/* An amount in the unit, as a number of the resource. */
static inline double quota_amount_value(const struct quota_amount *amount, int64_t in_unit)
{
    return (double)in_unit / (double)amount->scale;
}

/* The same as a quantity, with up to three decimals. */
struct amount_text {
    char text[32];
};
struct amount_text amount_text(double value);
