/* Claims in `kerf status` and `kerf doctor`. */
#include "features/dra/inspect/inspect.h"

#include "features/dra/inspect/why.h"
#include "features/dra/model/claims.h"
#include "features/dra/model/names.h"
#include "features/dra/model/node_state.h"
#include "net/loop.h"

enum { MOST_SHOWN = 4, LONG_MS = 60000 };

static json_t *list_devices(const struct claim *claim)
{
    json_t *list = json_array();
    for (size_t i = 0; i < claim->booking.count; i++) {
        const struct booked_device *device = &claim->booking.devices[i];
        json_array_append_new(list, json_pack("{ss ss ss* si si sb}", "request", device->request,
                                              "name", device->name, "device", device->id,
                                              "memoryMiB", device->memory, "cores", device->cores,
                                              "adminAccess", device->admin_access));
    }
    return list;
}

static json_t *claim_row(const struct claim *claim)
{
    json_t *pods = json_array();
    for (size_t i = 0; i < claim->n_users; i++)
        if (user_is_real(claim->users[i]))
            json_array_append_new(pods, json_string(claim->users[i]->pod->name));
    return json_pack("{ss# ss ss ss* sb so so}", "namespace", claim->key,
                     (int)strcspn(claim->key, "/"), "claim", claim_name(claim), "state",
                     claim_state_names[claim_state_of(claim)], "node", claim->booking.node, "loan",
                     claim->booking.is_loan, "devices", list_devices(claim), "pods", pods);
}

static int by_key(const struct claim *a, const struct claim *b)
{
    return strverscmp(a->key, b->key);
}

static json_t *claim_rows(struct ledger *ledger, const char *namespace)
{
    struct dra_state *state = dra_state_of(ledger);
    AUTO_FREE char *prefix = xprintf("%s%s", text_or(namespace, ""), namespace ? "/" : "");
    json_t *rows = json_array();
    HASH_SORT(state->claims, by_key);
    for (const struct claim *claim = state->claims; claim; claim = claim->hh.next)
        if ((claim_owners(state, claim) & OWNER_KERF) && text_starts(claim->key, prefix))
            json_array_append_new(rows, claim_row(claim));
    return rows;
}

static json_t *list_rows(struct cluster *cluster, const char *namespace)
{
    return claim_rows(&cluster->ledger, namespace);
}

/* Only pods of a claim's own namespace can use it. */
static json_t *confined_rows(const struct confinement *scope)
{
    return claim_rows(scope->ledger, scope->namespace);
}

static char *describe_device(const json_t *device)
{
    const char *name = json_text_at(device, "name");
    if (json_is_true(json_at(device, "adminAccess")))
        return xprintf("%s:admin", name);
    if (strstr(name, "-mig-") || !json_int_at(device, "memoryMiB"))
        return xstrdup(name);
    return xprintf("%s:%dMi,%d%%", name, (int)json_int_at(device, "memoryMiB"),
                   (int)json_int_at(device, "cores"));
}

static void add_list_cell(struct strings *out, const json_t *list)
{
    AUTO(buf) text = {0};
    for (size_t i = 0; i < json_array_size(list) && i < MOST_SHOWN; i++) {
        const json_t *item = json_array_get(list, i);
        AUTO_FREE char *made = json_is_object(item) ? describe_device(item) : NULL;
        buf_join(&text, " ", text_or(made, json_string_value(item)));
    }
    if (json_array_size(list) > MOST_SHOWN)
        buf_printf(&text, " and %zu more", json_array_size(list) - MOST_SHOWN);
    strings_add(out, text_or(text.data, "-"));
}

static void list_cells(const json_t *row, struct strings *out)
{
    AUTO_FREE char *name =
        xprintf("%s/%s", json_text_at(row, "namespace"), json_text_at(row, "claim"));
    strings_add(out, name);
    strings_add(out, json_text_at(row, "state"));
    strings_add(out, text_or(json_text_at(row, "node"), "-"));
    add_list_cell(out, json_at(row, "devices"));
    add_list_cell(out, json_at(row, "pods"));
}

static bool lacks_cdi(UNUSED const struct cluster *cluster, const struct node *node)
{
    return node_lacks_cdi(node);
}

/* A node that has lost its agent is for the check of the agents to name. */
static bool lacks_driver(const struct cluster *cluster, const struct node *node)
{
    return node->resources.managed && resources_have_devices(&node->resources) &&
           !node_facts(node) && json_object_get(cluster->agents, node->name);
}

static void check_classes(const struct check *check)
{
    static const char *const names[] = {DRA_DRIVER, MIG_CLASS, HAMI_DRIVER};
    const struct device_classes *classes = &dra_state_of(&check->cluster->ledger)->classes;
    for (size_t i = 0; i < LENGTH(names); i++) {
        const struct device_class *found = device_classes_find(classes, names[i]);
        if (!found || !found->is_kerfs)
            check_note(check, "problem", "Upgrade the chart, which makes it anew",
                       "the DeviceClass %s %s", names[i],
                       found ? "selects another driver's devices" : "does not exist");
    }
    for (const struct device_class *each = classes->by_name; each; each = each->hh.next)
        if (each->is_kerfs && each->fault)
            check_note(check, "problem", "Correct the class; its claims wait until then",
                       "the DeviceClass %s: %s", each->name, each->fault);
}

static void check_fence(const struct check *check)
{
    struct error err;
    int status;
    AUTO_JSON *binding = cluster_call(
        check->cluster, "GET",
        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/kerf-claims", NULL,
        &status, &err);
    if (status == 404)
        check_note(check, "problem", "Upgrade the chart, which makes it anew",
                   "the policy kerf-claims is not bound, so other schedulers can overbook cards");
    else if (!binding)
        check_note(check, "unknown", NULL, "%s", err.text);
}

static void check_pods(const struct check *check)
{
    const struct ledger *ledger = &check->cluster->ledger;
    size_t count = 0;
    for (const struct pod_info *info = ledger->pod_infos; info; info = info->hh.next) {
        const struct pod *pod = info->pod;
        const struct pod_claims *claims = pod_claims_of(pod);
        if (!claims || pod->is_claim || pod->leaving || wall_ms() - pod->since < LONG_MS)
            continue;
        const char *why = pod->is_ours ? claims->why_blocked : NULL;
        bool is_placed_by_other = pod->node || (!pod->is_ours && pod->unschedulable);
        for_each_use (use, claims)
            if (is_placed_by_other && claim_owners(claims->state, use->claim) == OWNER_KERF &&
                !use->claim->is_allocated)
                why = "only kerf's scheduler allocates its claim, and the pod does not go there";
        if (why && count++ < MOST_NAMED)
            check_note(check, "problem", "Correct the claim or the pod, and make them again",
                       "pod %s/%s: %s", pod->namespace, pod->name, why);
    }
    if (count > MOST_NAMED)
        check_note(check, "problem", NULL, "%zu more pods likewise", count - MOST_NAMED);
}

static void check_claims(const struct check *check)
{
    const struct strings *unread = &check->cluster->unread;
    if (strings_has(unread, "deviceclasses") || strings_has(unread, "resourceclaims")) {
        check_note(check, "unknown", NULL, "DeviceClasses or ResourceClaims could not be listed");
        return;
    }
    check_classes(check);
    check_fence(check);
    check_note_nodes(check, lacks_cdi, "containerd is too old for CDI, so no claim is served there",
                     "Upgrade to containerd 1.7 with enable_cdi = true, or to 2.0");
    check_note_nodes(check, lacks_driver, "the agent is not a DRA driver yet",
                     "Wait for the agents' rollout, or read that agent's log");
    check_pods(check);
}

const struct inspect_hooks dra_inspect = {
    .explain_pod = claims_explain_pod,
    .explain_pod_confined = claims_explain_confined,
    .table = &(const struct status_table){"claims", list_rows, "CLAIM, STATE, NODE, DEVICES, PODS",
                                          .cells = list_cells, .confined_rows = confined_rows},
    .check = &(const struct doctor_check){"claims", "kerf alone allocates them, and can serve them",
                                          check_claims},
};
