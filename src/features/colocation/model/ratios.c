#include "features/colocation/model/ratios.h"

#include <inttypes.h>

#include "features/colocation/model/node_state.h"

/* The kernel's smallest CFS quota. */
enum { MIN_QUOTA = 1000 };

/* More than any node has, and small enough for a double to hold any ratio of it. */
#define MAX_RAW (INT64_C(1) << 50)

int32_t ratio_to_hundredths(double ratio)
{
    AUTO_FREE char *text = xprintf("%.2f", ratio);
    return (int32_t)(strtod(text, NULL) * 100 + 0.5); // NOLINT(bugprone-incorrect-roundings)
}

static int32_t read_ratio(const json_t *number, double most)
{
    if (!json_is_number(number) || json_number_value(number) < 1 ||
        json_number_value(number) > most)
        return RATIO_MALFORMED;
    return ratio_to_hundredths(json_number_value(number));
}

/* Returns NULL if the annotation is absent, and JSON's null if it is malformed. */
static json_t *read_annotation(const json_t *node, const char *key)
{
    const char *text = json_text_at(node, "metadata", "annotations", key);
    if (!text)
        return NULL;
    /* In a list, since a bare number is no document. */
    AUTO_FREE char *wrapped = xprintf("[%s]", text);
    struct error ignored;
    AUTO_JSON *list = json_read(wrapped, strlen(wrapped), NULL, &ignored);
    if (json_array_size(list) != 1)
        return json_null();
    return json_incref(json_array_get(list, 0));
}

struct node_ratios node_ratios_read(const json_t *node)
{
    AUTO_JSON *normalization = read_annotation(node, NODE_NORMALIZATION);
    AUTO_JSON *amplification = read_annotation(node, NODE_AMPLIFICATION);
    struct node_ratios ratios = {
        .is_amplified = json_at(node, "metadata", "annotations", NODE_RAW_ALLOCATABLE) != NULL};
    if (normalization)
        ratios.normalization = read_ratio(normalization, MAX_NORMALIZATION);
    for (size_t i = 0; amplification && i < N_NATIVE_RESOURCES; i++) {
        const json_t *ratio = json_at(amplification, native_resource_names[i]);
        if (ratio || !json_is_object(amplification))
            ratios.amplification[i] = read_ratio(ratio, MAX_AMPLIFICATION * MAX_NORMALIZATION);
    }
    return ratios;
}

void resource_list_set(json_t *list, struct cpu_memory amounts)
{
    if (amounts.cpu % 1000)
        json_object_set_new(list, "cpu", json_sprintf("%" PRId64 "m", amounts.cpu));
    else if (amounts.cpu)
        json_object_set_new(list, "cpu", json_sprintf("%" PRId64, amounts.cpu / 1000));
    if (amounts.memory % 1024)
        json_object_set_new(list, "memory", json_sprintf("%" PRId64, amounts.memory));
    else if (amounts.memory)
        json_object_set_new(list, "memory", json_sprintf("%" PRId64 "Ki", amounts.memory / 1024));
}

static json_t *encode_raw(struct cpu_memory raw)
{
    AUTO_JSON *list = json_object();
    resource_list_set(list, raw);
    AUTO_FREE char *text = json_write(list);
    return json_string(text);
}

/* In a merge patch, null removes the key. */
static json_t *encode_amplification(const int32_t ratios[N_NATIVE_RESOURCES])
{
    AUTO(buf) members = {0};
    for (size_t i = 0; i < N_NATIVE_RESOURCES; i++) {
        AUTO_FREE char *member =
            xprintf("\"%s\":%.2f", native_resource_names[i], ratios[i] / 100.0);
        if (ratios[i] > 0)
            buf_join(&members, ",", member);
    }
    if (!members.length)
        return json_null();
    return json_sprintf("{%s}", members.data);
}

void node_ratios_patch(json_t *annotations, const struct node_ratios *old,
                       const struct node_ratios *wanted, struct cpu_memory raw)
{
    if (wanted->normalization != old->normalization)
        json_object_set_new(annotations, NODE_NORMALIZATION,
                            json_sprintf("%.2f", wanted->normalization / 100.0));
    if (memcmp(wanted->amplification, old->amplification, sizeof old->amplification) != 0)
        json_object_set_new(annotations, NODE_AMPLIFICATION,
                            encode_amplification(wanted->amplification));
    if (wanted->is_amplified)
        json_object_set_new(annotations, NODE_RAW_ALLOCATABLE, encode_raw(raw));
    else if (old->is_amplified)
        json_object_set_new(annotations, NODE_RAW_ALLOCATABLE, json_null());
}

static int64_t amplify(int64_t amount, int32_t ratio)
{
    if (ratio <= RATIO_ONE || amount > MAX_RAW)
        return amount;
    return (int64_t)((double)amount * (ratio / 100.0));
}

struct cpu_memory node_ratios_amplify(const struct node_ratios *ratios, struct cpu_memory raw)
{
    if (!ratios->is_amplified)
        return raw;
    return (struct cpu_memory){amplify(raw.cpu, ratios->amplification[NATIVE_CPU]),
                               amplify(raw.memory, ratios->amplification[NATIVE_MEMORY])};
}

/*
 * An amount is kubelet's unless it is the saved one amplified, which Koordinator may have rounded
 * up. Kubelet never reports more than the capacity, so such an amount was amplified too, by a ratio
 * that has been edited since. Taking it for kubelet's would amplify it twice.
 */
static int64_t choose_raw(int64_t allocatable, int64_t capacity, int64_t saved, int32_t ratio)
{
    bool is_saved_amplified = ratio > RATIO_ONE && llabs(allocatable - amplify(saved, ratio)) <= 1;
    if (saved && is_saved_amplified)
        return saved;
    if (!capacity || allocatable <= capacity)
        return allocatable;
    if (saved)
        return min64(saved, capacity);
    return capacity;
}

struct cpu_memory node_raw_allocatable(const json_t *node)
{
    struct cpu_memory allocatable = cpu_memory_read(json_at(node, "status", "allocatable"));
    struct cpu_memory capacity = cpu_memory_read(json_at(node, "status", "capacity"));
    AUTO_JSON *annotation = read_annotation(node, NODE_RAW_ALLOCATABLE);
    struct cpu_memory saved = cpu_memory_read(annotation);
    struct node_ratios ratios = node_ratios_read(node);
    return (struct cpu_memory){
        choose_raw(allocatable.cpu, capacity.cpu, saved.cpu, ratios.amplification[NATIVE_CPU]),
        choose_raw(allocatable.memory, capacity.memory, saved.memory,
                   ratios.amplification[NATIVE_MEMORY])};
}

void node_amplify(json_t *node)
{
    struct node_ratios ratios = node_ratios_read(node);
    json_t *allocatable = json_at(node, "status", "allocatable");
    if (!ratios.is_amplified || !json_is_object(allocatable))
        return;
    struct cpu_memory raw = node_raw_allocatable(node);
    resource_list_set(allocatable, node_ratios_amplify(&ratios, raw));
    json_object_set_new(json_at(node, "metadata", "annotations"), NODE_RAW_ALLOCATABLE,
                        encode_raw(raw));
}

int64_t ratio_normalize_amount(int64_t amount, int32_t ratio)
{
    if (ratio <= RATIO_ONE || amount > MAX_RAW / 1000)
        return amount;
    return (amplify(amount * 1000, ratio) + 999) / 1000;
}

int64_t ratio_normalize_quota(int64_t quota, int32_t ratio)
{
    if (ratio <= RATIO_ONE || quota <= 0)
        return quota;
    double exact = (double)quota / (ratio / 100.0);
    int64_t whole = (int64_t)exact;
    if ((double)whole < exact)
        whole++;
    return max64(whole, MIN_QUOTA);
}
