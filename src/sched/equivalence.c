#include "sched/equivalence.h"

#include "base/hash.h"
#include "core/pod_rules.h"

/*
 * The bytes of the terms, the constraints and the requests are hashed, so a member that is added to
 * one of them cannot be forgotten.
 */
uint64_t cycle_requests_key(const struct cycle *cycle)
{
    const struct pod *pod = cycle->pod;
    const struct constraints *constraints = pod->constraints;
    uint64_t hash = hash_bytes((uint64_t)pod->device_ids, &cycle->terms, sizeof cycle->terms);
    hash = HASH_FROM(hash, constraints, full_types);
    if (pod->rules)
        hash = hash_number(hash, pod->rules->key);
    for (size_t i = 0; i < pod->n_requests; i++)
        hash = HASH_FROM(hash, &pod->requests[i], position);
    return hash_strings(hash_strings(hash, &constraints->types), &constraints->not_types);
}

/* CPU and memory are left out: they are kube-scheduler's to check, and only sway kerf's choice. */
uint64_t cycle_equivalence_key(const struct cycle *cycle)
{
    const struct pod *pod = cycle->pod;
    uint64_t hash = HASH_ALL(cycle_requests_key(cycle), (intptr_t)pod->kind, pod->priority,
                             pod->may_preempt, pod->is_daemon, pod->nominated != NULL,
                             cycle->info->no_provisioner, cycle->info->allocations != NULL);
    const struct victim_rules *rules = &cycle->victim_rules;
    hash = HASH_ALL(hash_number(hash, rules->key), (intptr_t)rules->rank, (intptr_t)rules->arg,
                    rules->variant, rules->ignores_priority, rules->ignores_pdbs,
                    (intptr_t)cycle->info->group);
    hash = hash_number(hash_number(hash, pod->deployment), states_fingerprint(&pod->states));
    for (size_t i = 0; i < pod->n_requests; i++)
        hash = hash_text(hash, pod->requests[i].resource);
    for (size_t i = 0; i < pod->scalars.count; i++)
        hash =
            HASH_ALL(hash_text(hash, pod->scalars.items[i].resource), pod->scalars.items[i].count);
    hash = hash_strings(hash_strings(hash, &pod->constraints->uuids), &pod->constraints->not_uuids);
    return hash | UINT64_C(1) << 63;
}
