#include "core/pdb.h"

#include <utlist.h>

/* The budgets of one namespace. It is freed with the last of them. */
struct namespace_pdbs {
    char *name;
    struct pdb *first;
    UT_hash_handle hh;
};

static struct namespace_pdbs *find_namespace(const struct ledger *ledger, const char *name)
{
    struct namespace_pdbs *found;
    HASH_FIND_STR(ledger->pdbs, name, found);
    return found;
}

const struct pdb *ledger_pdbs(const struct ledger *ledger, const char *namespace)
{
    const struct namespace_pdbs *found = find_namespace(ledger, namespace);
    if (!found)
        return NULL;
    return found->first;
}

int64_t pdb_left(const struct ledger *ledger, const char *namespace, const struct pdb *pdb)
{
    if (pdb->counted_at != ledger->victim_changes) {
        struct pdb *cached = (struct pdb *)pdb;
        cached->counted_at = ledger->victim_changes;
        cached->n_chosen = 0;
        for (const struct pod_info *info = ledger->chosen; info; info = info->next_chosen)
            cached->n_chosen += !info->pod->leaving && streq(info->pod->namespace, namespace) &&
                                selector_matches(&pdb->selector, info->pod->labels);
    }
    return pdb->disruptions - pdb->n_chosen;
}

/* `list` may be NULL. */
static struct pdb *find_pdb(const struct namespace_pdbs *list, const char *name)
{
    if (!list)
        return NULL;
    struct pdb *pdb = list->first;
    while (pdb && !streq(pdb->name, name))
        pdb = pdb->next;
    return pdb;
}

static void add_pdb(struct ledger *ledger, const char *namespace, const char *name,
                    const json_t *object)
{
    struct namespace_pdbs *list = find_namespace(ledger, namespace);
    if (!list) {
        list = NEW(namespace_pdbs);
        list->name = xstrdup(namespace);
        HASH_ADD_KEYPTR(hh, ledger->pdbs, list->name, strlen(namespace), list);
    }
    struct pdb *pdb = NEW(pdb);
    pdb->name = xstrdup(name);
    pdb->disruptions = json_int_at(object, "status", "disruptionsAllowed");
    selector_read(&pdb->selector, json_at(object, "spec", "selector"));
    LL_PREPEND(list->first, pdb);
}

static void drop_pdb(struct ledger *ledger, struct namespace_pdbs *list, struct pdb *pdb)
{
    LL_DELETE(list->first, pdb);
    selector_done(&pdb->selector);
    free(pdb->name);
    free(pdb);
    if (list->first)
        return;
    HASH_DEL(ledger->pdbs, list);
    free(list->name);
    free(list);
}

/* With a budget eased, a waiting pod may be able to preempt on the nodes of the budget's pods. */
static void note_eased(struct ledger *ledger, const char *namespace)
{
    if (!ledger->unbound)
        return;
    for (struct pod_info *info = ledger->pod_infos; info; info = info->hh.next)
        if (info->pod->allocated.count && info->allocations && may_be_victim(ledger, info->pod) &&
            streq(info->pod->namespace, namespace))
            ledger_note_gain(ledger, &info->allocations->node->generation);
}

static void put_pdb(struct ledger *ledger, const char *namespace, const char *name,
                    const json_t *object, UNUSED const struct settings *settings)
{
    bool selects_pods = json_is_object(json_at(object, "spec", "selector"));
    struct namespace_pdbs *list = find_namespace(ledger, namespace);
    struct pdb *old = find_pdb(list, name);
    ledger->pdb_changes++;
    if (old) {
        if (!selects_pods || json_int_at(object, "status", "disruptionsAllowed") > old->disruptions)
            note_eased(ledger, namespace);
        drop_pdb(ledger, list, old);
    }
    if (selects_pods)
        add_pdb(ledger, namespace, name, object);
}

static const struct field_mask pdb_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("resourceVersion")),
    KEEP_IN("spec", KEEP("selector")),
    KEEP_IN("status", KEEP("disruptionsAllowed")),
    {0},
};

const struct ledger_source pdb_source = {"/apis/policy/v1/poddisruptionbudgets", pdb_mask,
                                         .put = put_pdb};

void pdbs_done(struct ledger *ledger)
{
    while (ledger->pdbs)
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only the head has no predecessor
        drop_pdb(ledger, ledger->pdbs, ledger->pdbs->first);
}
