#include "model/units.h"

#include "base/quantity.h"
#include "model/names.h"

#define INTEL_NUMBERS "gpu.intel.com/gpu-numbers"

enum { MILLICORES = 1000, MOST_KINDS = 16 /* of unit in one container */ };

static bool is_tallied(const char *resource, const struct settings *settings)
{
    if (!text_starts(resource, NVIDIA_PREFIX))
        return false;
    for (int i = 0; i < N_RESOURCES; i++)
        if (streq(resource, settings->resources[i]))
            return false;
    return true;
}

static int read_whole(const json_t *value, int64_t most, int64_t *ret, struct error *err)
{
    AUTO_FREE char *number = value && !json_is_string(value) ? json_write(value) : NULL;
    *ret = 0;
    return value
               ? quantity_parse_whole(number ? number : json_string_value(value), 0, most, ret, err)
               : 0;
}

/* 0 for what is absent or unreadable: the API server has checked it. */
static int64_t amount_of(const json_t *value)
{
    struct error ignored;
    int64_t amount;
    return read_whole(value, INT64_C(1) << 50, &amount, &ignored) < 0 ? 0 : amount;
}

static struct tally *need_tally(struct tallies *tallies, const char *resource)
{
    for (size_t i = 0; i < tallies->count; i++)
        if (streq(tallies->items[i].resource, resource))
            return &tallies->items[i];
    struct tally *tally = APPEND(tallies->items, tallies->count);
    tally->resource = xstrdup(resource);
    return tally;
}

int64_t tallies_count(const struct tallies *tallies, const char *resource)
{
    for (size_t i = 0; i < tallies->count; i++)
        if (streq(tallies->items[i].resource, resource))
            return tallies->items[i].count;
    return 0;
}

void tallies_done(struct tallies *tallies)
{
    for (size_t i = 0; i < tallies->count; i++)
        free(tallies->items[i].resource);
    free(tallies->items);
    *tallies = (struct tallies){0};
}

void tallies_of_node(struct tallies *tallies, const json_t *allocatable,
                     const struct settings *settings)
{
    const char *resource;
    json_t *value;
    json_object_foreach ((json_t *)allocatable, resource, value)
        if (is_tallied(resource, settings) && amount_of(value))
            need_tally(tallies, resource)->count = amount_of(value);
}

/* An extended resource must have a limit, and its request can only be the same. */
static json_t *limits_of(const struct container_walk *walk)
{
    return json_at(walk->container, "resources", "limits");
}

void tallies_of_pod(struct tallies *tallies, const json_t *spec, const struct settings *settings)
{
    AUTO(tallies) lasting = {0};
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);) {
        const char *resource;
        json_t *value;
        json_object_foreach (limits_of(&walk), resource, value) {
            if (!is_tallied(resource, settings) || !amount_of(value) || tallies->count > MAX_CARDS)
                continue;
            int64_t now = tallies_count(&lasting, resource) + min64(amount_of(value), INT32_MAX);
            need_tally(tallies, resource)->count = max64(tallies_count(tallies, resource), now);
            if (walk.kind != CONTAINER_INIT)
                need_tally(&lasting, resource)->count = now;
        }
    }
}

static int read_amount(const struct container_walk *walk, const char *resource, int64_t most,
                       int64_t *ret, struct error *err)
{
    if (read_whole(json_at(limits_of(walk), resource), most, ret, err) == 0)
        return 0;
    return error_wrap(err, "invalid %.100s value in container %.63s", resource, walk->name);
}

static struct request *add_request(const struct container_walk *walk, const char *resource,
                                   int64_t amount, struct request **requests, size_t *count)
{
    struct request *request = APPEND(*requests, *count);
    *request = (struct request){.container = xstrdup(walk->name),
                                .resource = xstrdup(resource),
                                .position = (uint16_t)walk->position,
                                .kind = walk->kind,
                                .count = (int32_t)amount};
    return request;
}

/* Cores and memory are given for all the container's cards together. */
static int read_intel(const struct container_walk *walk, struct request **requests, size_t *count,
                      struct error *err)
{
    int64_t cards, cores, bytes;
    if (read_amount(walk, INTEL_CARDS, INT32_MAX, &cards, err) < 0 ||
        read_amount(walk, INTEL_CORES, max64(cards, 1) * MILLICORES, &cores, err) < 0 ||
        read_amount(walk, INTEL_MEMORY, (int64_t)MAX_MEMORY << 20, &bytes, err) < 0)
        return -1;
    if ((cores || bytes) && (!cards || cards > MAX_CARDS))
        return error_set(
            err, "container %.63s asks for %s, so its " INTEL_CARDS " must be between 1 and %d",
            walk->name, cores ? INTEL_CORES : INTEL_MEMORY, MAX_CARDS);
    if (!cards || cards > MAX_CARDS)
        return 0;
    struct request *request = add_request(walk, INTEL_CARDS, cards, requests, count);
    request->cores = (int32_t)((cores + cards - 1) / cards);
    request->memory = (int32_t)((bytes / cards + (1 << 20) - 1) >> 20);
    return 0;
}

static int read_container(const struct container_walk *walk, struct request **requests,
                          size_t *count, struct error *err)
{
    size_t first = *count;
    const char *resource;
    json_t *value;
    json_object_foreach (limits_of(walk), resource, value) {
        int64_t slices = 0;
        /* NVIDIA's plugin gives one MPS slice to a container, and its limit is a single number. */
        int64_t most = text_starts(resource, MIG_PREFIX) ? MAX_CARDS : 1;
        if (resource_profile(resource) && read_amount(walk, resource, most, &slices, err) < 0)
            return -1;
        if (slices && *count - first == MOST_KINDS)
            return error_set(err, "container %.63s asks for more than %d kinds of slice",
                             walk->name, MOST_KINDS);
        for (size_t i = 0; slices && i < *count; i++) {
            const struct request *other = &(*requests)[i];
            bool mps = text_starts(resource, MPS_PREFIX),
                 other_mps = text_starts(other->resource, MPS_PREFIX);
            if (resource_profile(other->resource) && (mps != other_mps || (mps && i >= first)))
                return error_set(err,
                                 "container %.63s: %.100s does not go with %.100s: a container has "
                                 "one MPS slice, and a pod either MPS or MIG",
                                 walk->name, resource, other->resource);
        }
        if (slices)
            add_request(walk, resource, slices, requests, count);
    }
    return read_intel(walk, requests, count, err);
}

int units_read(const json_t *spec, bool has_shares, struct request **units, size_t *count,
               struct error *err)
{
    for (struct container_walk walk = {.spec = spec};
         container_next(&walk) && walk.position < 1024;)
        if (read_container(&walk, units, count, err) < 0)
            return -1;
    bool has_nvidia = has_shares;
    for (size_t i = 0; i < *count; i++)
        has_nvidia |= resource_profile((*units)[i].resource) != NULL;
    size_t kept = 0;
    int result = 0;
    for (size_t i = 0; i < *count; i++) {
        struct request unit = (*units)[i];
        bool is_slice = resource_profile(unit.resource);
        if (!has_nvidia || (is_slice && !has_shares)) {
            (*units)[kept++] = unit;
            continue;
        }
        /* Beside NVIDIA's, plain Intel cards are left to kube-scheduler and kubelet. */
        if (is_slice || unit.cores || unit.memory)
            result = error_set(err,
                               "container %.63s: %.100s: a pod can have shares, slices or parts of "
                               "Intel's cards, but only one of these",
                               unit.container, unit.resource);
        free(unit.container);
        free(unit.resource);
    }
    *count = kept;
    return result;
}

void units_add_slices(struct cards *units, const struct layouts *layouts,
                      const struct layouts *plan)
{
    for (size_t l = 0; l < layouts->count; l++) {
        const struct layout *layout = &layouts->items[l];
        const struct layout *planned = plan ? layouts_find(plan, layout->uuid) : NULL;
        for (size_t c = 0; c < layout->n_cuts; c++) {
            const struct cut *cut = &layout->cuts[c];
            const struct profile *profile = layout_profile(layout, cut->profile);
            AUTO_FREE char *id = cut_id(layout, cut), *resource = cut_resource(layout, cut);
            bool doomed = planned && !layout_cut(planned, cut->profile, cut->start);
            cards_add(units,
                      (struct card){.uuid = id,
                                    .type = resource,
                                    .index = (int32_t)l,
                                    .slots = 1,
                                    .memory = profile ? profile->memory : mps_memory(cut->profile),
                                    .healthy = layout->healthy && cut->listed && !doomed,
                                    .cordoned = cut->used});
        }
    }
}

/* Intel's plugin gives only labels and sums, so its cards are taken to be alike. */
static void add_intel_by_labels(struct cards *cards, const json_t *node)
{
    const json_t *allocatable = json_at(node, "status", "allocatable");
    AUTO(buf) numbers = {0};
    for (int part = 1; part < 10; part++) { /* a long value goes on in NAME2, after a Z */
        AUTO_FREE char *key =
            part == 1 ? xstrdup(INTEL_NUMBERS) : xprintf(INTEL_NUMBERS "%d", part);
        const char *text = json_text_at(node, "metadata", "labels", key);
        if (!text)
            break;
        buf_printf(&numbers, "%s", text + (*text == 'Z'));
    }
    for (char *rest = numbers.data, *number;
         (number = strsep(&rest, ".")) && cards->count < MAX_CARDS;) {
        AUTO_FREE char *id = xprintf("card%s", number);
        if (*number && text_is_name(id) && !cards_find(cards, id))
            cards_add(cards, (struct card){.uuid = id, .cores = MILLICORES, .healthy = true});
    }
    int64_t count = (int64_t)cards->count;
    for (int64_t i = 0; i < count; i++) {
        cards->items[i].slots =
            (int32_t)min64(amount_of(json_at(allocatable, INTEL_CARDS)) / count, INT32_MAX);
        cards->items[i].memory =
            (int32_t)min64(amount_of(json_at(allocatable, INTEL_MEMORY)) / count >> 20, MAX_MEMORY);
    }
}

int units_add_intel(struct cards *units, const json_t *node, struct error *err)
{
    const char *text = json_text_at(node, "metadata", "annotations", NODE_INTEL);
    AUTO(cards) cards = {0};
    if (text && cards_decode(&cards, text, err) < 0)
        return error_wrap(err, NODE_INTEL);
    if (!text && json_at(node, "status", "allocatable", INTEL_CORES))
        add_intel_by_labels(&cards, node);
    for (size_t i = 0; i < cards.count; i++) {
        struct card card = cards.items[i];
        card.type = (char *)INTEL_CARDS;
        cards_add(units, card);
    }
    return 0;
}

char *units_encode_for_intel(const struct grants *grants)
{
    struct buf text = {0};
    for (size_t i = 0; i < grants->count; i++) {
        bool same = i && grants->items[i].position == grants->items[i - 1].position;
        buf_join(&text, same ? "," : "|", grants->items[i].uuid);
    }
    return buf_take(&text);
}
