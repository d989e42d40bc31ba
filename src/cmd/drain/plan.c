#include "cmd/drain/plan.h"

#include "core/pod_rules.h"
#include "inspect/cards.h"

int drain_target_parse(struct drain_target *ret, const char *text, struct error *err)
{
    const char *name = text;
    if (text_starts(text, "node/") || text_starts(text, "nodes/"))
        name = strchr(text, '/') + 1;
    const char *colon = strchr(name, ':');
    struct drain_target target = {.node = xstrndup(name, strcspn(name, ":"))};
    if (colon)
        strings_split(&target.cards, colon + 1);
    if (!text_is_name(target.node) || (colon && !target.cards.count)) {
        drain_target_done(&target);
        return error_set(err, "\"%.64s\" is not NODE or NODE:INDEX", text);
    }
    *ret = target;
    return 0;
}

void drain_target_done(struct drain_target *target)
{
    free(target->node);
    strings_done(&target->cards);
}

static bool card_is_named(const json_t *card, const char *word)
{
    int64_t index;
    return streq(json_text_at(card, "id"), word) ||
           (text_to_int(word, 0, INT32_MAX, &index) && index == json_int_at(card, "index"));
}

static bool has_card(const json_t *cards, const char *word)
{
    for_each_json (card, cards)
        if (card_is_named(card, word))
            return true;
    return false;
}

/* Intel's cards are left out: the annotation does not apply to them. */
static bool can_be_cordoned(const json_t *card)
{
    return streq(json_text_at(card, "mode"), share_kind()->name) || json_at(card, "slices");
}

json_t *drain_target_cards(const struct drain_target *target, const struct node *node,
                           struct error *err)
{
    AUTO_JSON *report = json_object(), *cards = json_array();
    add_cards_report(report, (struct report_scope){.node = node});
    AUTO(buf) indexes = {0};
    for_each_json (card, json_at(report, "cards")) {
        if (!can_be_cordoned(card))
            continue;
        buf_printf(&indexes, "%s%d", indexes.length ? ", " : "", (int)json_int_at(card, "index"));
        bool is_wanted = !target->cards.count;
        for (size_t i = 0; i < target->cards.count; i++)
            is_wanted |= card_is_named(card, target->cards.items[i]);
        if (is_wanted)
            json_array_append_new(cards, json_pack("{sO sO}", "id", json_at(card, "id"), "index",
                                                   json_at(card, "index")));
    }
    if (!indexes.length) {
        error_write(err, "%s lists no NVIDIA card that kerf allocates; use kubectl for the node",
                    node->name);
        return NULL;
    }
    for (size_t i = 0; i < target->cards.count; i++) {
        if (!has_card(cards, target->cards.items[i])) {
            error_write(err, "%s has no card \"%.64s\"; it has %s", node->name,
                        target->cards.items[i], indexes.data);
            return NULL;
        }
    }
    return json_incref(cards);
}

char *cordon_annotation(const char *old, const json_t *cards, bool is_cordoned)
{
    AUTO(strings) before = {0}, named = {0};
    strings_split(&before, old);
    for_each_json (card, cards)
        strings_add(&named, json_text_at(card, "id"));
    struct buf text = {0};
    for (size_t i = 0; i < before.count; i++)
        if (is_cordoned || !strings_has(&named, before.items[i]))
            buf_join(&text, ",", before.items[i]);
    for (size_t i = 0; is_cordoned && i < named.count; i++)
        if (!strings_has(&before, named.items[i]))
            buf_join(&text, ",", named.items[i]);
    return text.data;
}

/* A slice's name is its card's UUID, a dash, its profile with a "gb" in it, and its place. */
static bool is_part_of(const char *device, const char *card)
{
    if (!text_starts(device, card))
        return false;
    const char *rest = device + strlen(card);
    return !*rest || (*rest == '-' && strstr(rest, "gb"));
}

static bool is_on_cards(const struct allocation *allocation, const char *device,
                        const json_t *cards)
{
    for_each_json (card, cards)
        if (is_part_of(device, json_text_at(card, "id")) &&
            allocation_amounts(allocation, device).slots)
            return true;
    return false;
}

static void add_pod(json_t *pods, const struct pod *pod)
{
    json_object_set_new(pods, pod->uid,
                        json_pack("{ss ss so*}", "namespace", pod->namespace, "pod", pod->name,
                                  "isClaim", pod->is_claim ? json_true() : NULL));
}

static void add_users(json_t *pods, const struct pod_info *info,
                      const struct device_allocation *device)
{
    size_t count = 0;
    AUTO_FREE struct pod_info **sharers = NULL;
    add_pod(pods, info->pod);
    if (info->pod->rules)
        sharers = info->pod->rules->list_sharers(info, device, &count);
    for (size_t i = 0; i < count; i++)
        add_pod(pods, sharers[i]->pod);
}

json_t *pods_on_cards(const struct node *node, const json_t *cards, bool is_whole_node)
{
    json_t *pods = json_object();
    for (const struct allocation *each = node->allocations; each; each = each->next) {
        const struct pod *pod = each->info->pod;
        bool has_unknown_cards = pod_has_shares(pod) && !pod->allocated.count;
        if (pod->node && is_whole_node && has_unknown_cards)
            add_pod(pods, pod);
        for (size_t i = 0; i < pod->allocated.count; i++)
            if (is_on_cards(each, pod->allocated.items[i].uuid, cards))
                add_users(pods, each->info, &pod->allocated.items[i]);
    }
    return pods;
}

static const char *controller_kind(const json_t *pod)
{
    for_each_json (owner, json_at(pod, "metadata", "ownerReferences"))
        if (json_is_true(json_at(owner, "controller")))
            return json_text_at(owner, "kind");
    return NULL;
}

static bool has_empty_dir(const json_t *pod)
{
    for_each_json (volume, json_at(pod, "spec", "volumes"))
        if (json_at(volume, "emptyDir"))
            return true;
    return false;
}

enum drain_fate drain_judge(const json_t *pod, struct drain_rules rules, const char **ret_why)
{
    const char *controller = controller_kind(pod);
    *ret_why = NULL;
    if (json_at(pod, "metadata", "deletionTimestamp"))
        return DRAIN_EVICT;
    if (json_at(pod, "metadata", "annotations", "kubernetes.io/config.mirror")) {
        *ret_why = "it is a static pod";
        return DRAIN_LEAVE;
    }
    if (streq(controller, "DaemonSet") && rules.ignores_daemon_sets) {
        *ret_why = "a DaemonSet manages it";
        return DRAIN_LEAVE;
    }
    if (streq(controller, "DaemonSet"))
        *ret_why = "a DaemonSet manages it (use --ignore-daemonsets to leave it)";
    else if (!controller && !rules.force)
        *ret_why = "no controller would replace it (use --force)";
    else if (has_empty_dir(pod) && !rules.deletes_empty_dirs)
        *ret_why = "its emptyDir would be lost (use --delete-emptydir-data)";
    if (*ret_why)
        return DRAIN_REFUSE;
    return DRAIN_EVICT;
}
