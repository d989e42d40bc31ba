#include "cmd/simulate/dump.h"

#include <assert.h>
#include <uthash.h>

#include "base/documents.h"
#include "base/intern.h"
#include "base/quantity.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/settings.h"

/* Node labels that name the cards' model. Without one, the machine type stands for the model. */
#define PRODUCT "nvidia.com/gpu.product"
#define GKE_PRODUCT "cloud.google.com/gke-accelerator"
#define MACHINE_TYPE "node.kubernetes.io/instance-type"
static const char *const product_labels[] = {PRODUCT, GKE_PRODUCT};

enum { ASSUMED_MIB = 16384 };

#define CONTAINERS(key) KEEP_IN(key, KEEP("name"), KEEP("resources"), KEEP("restartPolicy"))

static const struct field_mask item_mask[] = {
    KEEP("kind"),
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"),
            KEEP_IN("labels", KEEP("nvidia.com/gpu.*"), KEEP(GKE_PRODUCT), KEEP(MACHINE_TYPE)),
            KEEP_IN("annotations", KEEP("hami.io/*"), KEEP("nvidia.com/*"), KEEP("kerf.io/*"))),
    KEEP_IN("spec", KEEP("nodeName"), KEEP("resources"), KEEP("overhead"),
            KEEP_IN("nodeSelector", KEEP(PRODUCT), KEEP(GKE_PRODUCT)), CONTAINERS("initContainers"),
            CONTAINERS("containers")),
    KEEP_IN("status", KEEP("phase"), KEEP("allocatable")),
    {0},
};
static const struct field_mask list_mask[] = {{"items", item_mask, true}, {0}};

/* What is known under a node's name. Its pods may come before the Node, or without it. */
struct dump_node {
    char *name;
    bool listed;               /* the dump has the Node, with cards */
    size_t index;              /* among the workload's nodes, if it is listed */
    struct cpu_memory staying; /* of the pods without cards */
    int32_t replicas;          /* pods on a card under NVIDIA's time-slicing; else 1 */
    UT_hash_handle hh;
};

struct dump {
    struct workload *workload;
    const struct settings *settings;
    struct dump_node *by_name;
    size_t n_items, n_unsized, n_time_sliced, n_faulty, n_without_node, n_unreadable, n_other_kinds;
    char *first_fault, *first_unreadable;
};

static void dump_done(struct dump *dump)
{
    struct dump_node *known = dump->by_name;
    HASH_CLEAR(hh, dump->by_name);
    while (known) {
        struct dump_node *next = known->hh.next;
        free(known->name);
        free(known);
        known = next;
    }
    free(dump->first_fault);
    free(dump->first_unreadable);
}

static struct dump_node *need_node(struct dump *dump, const char *name)
{
    struct dump_node *known;
    HASH_FIND_STR(dump->by_name, name, known);
    if (!known) {
        known = NEW(dump_node);
        *known = (struct dump_node){.name = xstrdup(name), .replicas = 1};
        HASH_ADD_KEYPTR(hh, dump->by_name, known->name, strlen(name), known);
    }
    return known;
}

static int read_label(const json_t *node, const char *key, int64_t most, int64_t *ret,
                      struct error *err)
{
    const json_t *value = json_at(node, "metadata", "labels", key);
    AUTO_FREE char *number = NULL;
    if (json_is_integer(value))
        number = json_write(value);
    const char *text = text_or(number, json_string_value(value));
    if (text && quantity_parse_whole(text, 0, most, ret, err) < 0)
        return error_wrap(err, "label %s \"%.32s\"", key, text);
    return 0;
}

/* For a node that neither kerf nor HAMi manages: reads the labels of NVIDIA's feature discovery. */
static int read_plain_cards(struct dump *dump, struct dump_node *known,
                            struct node_resources *resources, const json_t *node, struct error *err)
{
    int64_t count = 0, memory = 0, replicas = 1;
    if (read_label(node, "nvidia.com/gpu.count", MAX_DEVICES, &count, err) < 0 ||
        read_label(node, "nvidia.com/gpu.memory", MAX_MEMORY, &memory, err) < 0 ||
        read_label(node, "nvidia.com/gpu.replicas", 1000, &replicas, err) < 0)
        return -1;
    known->replicas = (int32_t)max64(replicas, 1);
    const struct nvidia_settings *nvidia = nvidia_settings(dump->settings);
    if (json_at(node, "status", "allocatable", nvidia->resources[RESOURCE_COUNT])) {
        int64_t allocatable = resources->device_ids / known->replicas;
        if (!count || allocatable < count)
            count = allocatable;
    }
    if (count > MAX_DEVICES)
        return error_set(err, "a node can have at most %d cards", MAX_DEVICES);
    if (count && replicas > 1)
        dump->n_time_sliced++;
    if (count && !memory) {
        dump->n_unsized++;
        memory = ASSUMED_MIB;
    }
    struct device card = {.slots = (int32_t)max64(nvidia->split_count, replicas),
                          .memory = (int32_t)memory};
    resources_add_cards(resources, card, count);
    return 0;
}

static void add_products(struct buf *type, const json_t *labels, size_t most)
{
    for (size_t i = 0; i < LENGTH(product_labels) && most; i++) {
        const char *product = json_text_at(labels, product_labels[i]);
        if (product) {
            type_add_model(type, product);
            most--;
        }
    }
}

/* A pod may ask for a card by its registered type, or by its node's labels in a nodeSelector. */
static void mark_types(const struct devices *cards, const json_t *labels)
{
    for (size_t i = 0; i < cards->count; i++) {
        AUTO(buf) type = {0};
        if (*cards->items[i].type)
            type_add_model(&type, cards->items[i].type);
        add_products(&type, labels, LENGTH(product_labels));
        if (!type.length && json_text_at(labels, MACHINE_TYPE))
            type_add_model(&type, json_text_at(labels, MACHINE_TYPE));
        intern_free(cards->items[i].type);
        cards->items[i].type = intern(buf_text(&type));
    }
}

static int read_node(struct dump *dump, const json_t *node, const char *name, struct error *err)
{
    struct dump_node *known = need_node(dump, name);
    AUTO(node_resources) resources = {0};
    if (known->listed)
        return error_set(err, "is listed twice");
    if (node_resources_read(&resources, node, dump->settings, err) < 0 ||
        (!resources_cards(&resources)->count &&
         read_plain_cards(dump, known, &resources, node, err) < 0)) {
        if (!dump->n_unreadable++)
            dump->first_unreadable = xprintf("%.100s: %s", name, err->text);
        return 0;
    }
    /* HAMi's older form has no index. */
    const struct devices *cards = resources_cards(&resources);
    bool unnumbered = cards->count > 1 && !cards->items[0].index && !cards->items[1].index;
    for (size_t i = 0; unnumbered && i < cards->count; i++)
        cards->items[i].index = (int32_t)i;
    if (!cards->count)
        return 0;
    mark_types(cards, json_at(node, "metadata", "labels"));
    known->listed = true;
    known->index = dump->workload->n_nodes;
    return workload_add_node(dump->workload, name, &resources, err);
}

static void constrain_to_type(struct workload_job *job, const char *type)
{
    if (!type || !*type || json_at(job->annotations, POD_TYPES))
        return;
    if (!job->annotations)
        job->annotations = json_object();
    json_object_set_new(job->annotations, POD_TYPES, json_string(type));
}

/* A pod's annotations without its bookings, which are large and which a simulation makes anew. */
static json_t *constraints_of(json_t *annotations)
{
    json_t *kept = NULL, *value;
    const char *key;
    json_object_foreach (annotations, key, value) {
        if (!text_starts(key, "hami.io/vgpu-") && !text_starts(key, "hami.io/bind-")) {
            if (!kept)
                kept = json_object();
            json_object_set_nocheck(kept, key, value);
        }
    }
    return kept;
}

/* A pod that is not simulated still takes CPU and memory from its node. */
static void leave_on_node(struct dump *dump, const struct pod *pod)
{
    struct cpu_memory *staying = &need_node(dump, pod->node)->staying;
    staying->cpu = min64(staying->cpu + pod->cpu_memory.cpu, INT64_MAX / 2);
    staying->memory = min64(staying->memory + pod->cpu_memory.memory, INT64_MAX / 2);
}

static int read_pod(struct dump *dump, json_t *object, struct error *err)
{
    const char *phase = json_text_at(object, "status", "phase");
    if (streq(phase, "Succeeded") || streq(phase, "Failed"))
        return 0;
    /* A simulation numbers its pods itself, so a dump that was stripped of UIDs will do. */
    json_t *metadata = json_at(object, "metadata");
    json_object_set_new(metadata, "uid", json_string("0"));
    if (!json_at(metadata, "namespace"))
        json_object_set_new(metadata, "namespace", json_string("default"));
    AUTO(workload_job) job = {.pod = pod_read(object, dump->settings)};
    struct pod *pod = job.pod;
    if (!pod)
        return error_set(err, "its name or namespace is malformed");
    if (pod->fault && pod_has_shares(pod) && !dump->n_faulty++)
        dump->first_fault = xprintf("%s/%s: %s", pod->namespace, pod->name, pod->fault);
    if (pod->kind && !pod_has_shares(pod))
        dump->n_other_kinds++;
    if (!pod_has_shares(pod) || pod->fault) {
        if (pod->node)
            leave_on_node(dump, pod);
        return 0;
    }
    char *name = xprintf("%s/%s", pod->namespace, pod->name);
    free(pod->name);
    pod->name = name;
    job.annotations = constraints_of(json_at(metadata, "annotations"));
    AUTO(buf) selected = {0};
    add_products(&selected, json_at(object, "spec", "nodeSelector"), 1);
    constrain_to_type(&job, selected.data);
    return workload_add_job(
        dump->workload,
        (struct workload_job){.pod = MOVE(job.pod), .annotations = MOVE(job.annotations)}, err);
}

/* The API server's own lists name the kind once, and not in each item. */
static const char *kind_of(const json_t *item)
{
    const char *kind = json_text_at(item, "kind");
    if (kind)
        return kind;
    if (json_at(item, "spec", "containers"))
        return "Pod";
    if (json_at(item, "status", "allocatable"))
        return "Node";
    return NULL;
}

static int read_item(void *arg, json_t *item, struct error *err)
{
    struct dump *dump = arg;
    const char *kind = kind_of(item), *name = json_text_at(item, "metadata", "name");
    bool is_pod = streq(kind, "Pod"), is_node = streq(kind, "Node");
    if (++dump->n_items > MAX_JOBS)
        return error_set(err, "more than %d items", MAX_JOBS);
    if (!is_pod && !is_node)
        return 0;
    if (!name)
        return error_set(err, "the item that ends here has no name");
    if (is_pod && read_pod(dump, item, err) < 0)
        return error_wrap(err, "pod %.100s, which ends here", name);
    if (is_node && read_node(dump, item, name, err) < 0)
        return error_wrap(err, "node %.100s, which ends here", name);
    return 0;
}

/* Turns a request for time-sliced replicas into one for the same part of the cards' memory. */
static void request_memory_of_replicas(struct request *request, int32_t card_memory,
                                       int32_t replicas)
{
    int32_t wanted = request->count;
    request->count = (wanted + replicas - 1) / replicas;
    request->memory = (int32_t)max64(1, (int64_t)card_memory * wanted / replicas / request->count);
    request->percent = request->cores = 0;
}

/* Without a booking, the dump does not say which cards a pod has, so take the first with room. */
static void guess_cards(struct pod *pod, const struct devices *cards, int32_t replicas)
{
    for (size_t r = 0; r < pod->n_requests; r++) {
        struct request *request = &pod->requests[r];
        if (replicas > 1)
            request_memory_of_replicas(request, cards->items[0].memory, replicas);
        for (size_t c = 0, left = (size_t)request->count; c < cards->count && left; c++) {
            const struct device *card = &cards->items[c];
            int32_t memory = device_request_memory(card, request);
            int64_t own = 0;
            if (request->kind != CONTAINER_INIT)
                own = device_allocations_sum(&pod->allocated, card->uuid, true).memory;
            if (device_free_memory(card, card->used) - own >= memory) {
                device_allocations_add(
                    &pod->allocated, (struct device_allocation){card->uuid, memory, request->cores,
                                                                request->position, request->kind});
                left--;
            }
        }
    }
}

/* Books a running pod where it is today. */
static void book_running_pod(struct workload_job *job, const struct devices *cards,
                             int32_t replicas)
{
    assert(cards->count > 0); /* a node without cards is not listed */
    struct pod *pod = job->pod;
    bool says_its_size = pod->allocated.count;
    for (size_t r = 0; r < pod->n_requests; r++)
        if (pod->requests[r].memory <= 0)
            says_its_size = false;
    if (!pod->allocated.count)
        guess_cards(pod, cards, replicas);
    for (size_t c = 0; c < cards->count; c++) {
        struct device_amounts amounts =
            device_allocations_sum(&pod->allocated, cards->items[c].uuid, false);
        device_amounts_add(&cards->items[c].used, amounts);
        /* Nothing shows that a pod which takes a whole A100 could do with a whole T4. */
        if (amounts.slots && !says_its_size)
            constrain_to_type(job, cards->items[c].type);
    }
}

/* Fills in `today`, and drops the jobs on nodes that the dump shows no cards for. */
static void count_today(struct dump *dump)
{
    struct workload *workload = dump->workload;
    struct usage_figures *today = &workload->today;
    size_t kept = 0;
    for (size_t i = 0; i < workload->n_jobs; i++) {
        struct workload_job *job = &workload->jobs[i];
        const struct dump_node *known = NULL;
        if (job->pod->node)
            known = need_node(dump, job->pod->node);
        if (known && !known->listed) {
            dump->n_without_node++;
            workload_job_done(job);
            continue;
        }
        if (known) {
            book_running_pod(job, resources_cards(&workload->nodes[known->index].resources),
                             known->replicas);
            today->placed++;
        }
        today->arrived++;
        today->demand += workload_demand(workload, job->pod);
        workload->jobs[kept++] = *job;
    }
    workload->n_jobs = kept;
    for (size_t i = 0; i < workload->n_nodes; i++) {
        struct node_resources *resources = &workload->nodes[i].resources;
        struct cpu_memory staying = need_node(dump, workload->nodes[i].name)->staying;
        figures_count(today, resources_cards(resources));
        /* An amount of 0 would say that the node states no limit. */
        resources->cpu_memory.cpu -= min64(staying.cpu, max64(resources->cpu_memory.cpu - 1, 0));
        resources->cpu_memory.memory -=
            min64(staying.memory, max64(resources->cpu_memory.memory - 1, 0));
    }
}

/* Pods that run today go first, so that none of them loses its room to a pod that waits. */
static void put_waiting_last(struct workload *workload)
{
    struct workload_job *sorted = NULL;
    size_t count = 0;
    for (size_t i = 0; i < workload->n_jobs; i++)
        if (workload->jobs[i].pod->node)
            *APPEND(sorted, count) = workload->jobs[i];
    for (size_t i = 0; i < workload->n_jobs; i++)
        if (!workload->jobs[i].pod->node)
            *APPEND(sorted, count) = workload->jobs[i];
    free(workload->jobs);
    workload->jobs = sorted;
}

int dump_read(struct workload *workload, FILE *file, const char *name,
              const struct settings *settings, struct strings *notes, struct error *err)
{
    AUTO(dump) dump = {.workload = workload, .settings = settings};
    if (document_stream(file, name, list_mask, read_item, &dump, err) < 0)
        return -1;
    if (!dump.n_items)
        return error_set(err,
                         "%s: has no items; expected the output of "
                         "\"kubectl get nodes,pods -A -o json\"",
                         name);
    if (dump.n_unreadable && !workload->n_cards)
        return error_set(err, "%s: node %s", name, dump.first_unreadable);
    workload->is_dump = true;
    count_today(&dump);
    put_waiting_last(workload);
    workload_note(notes, dump.n_unsized,
                  "nodes without the label nvidia.com/gpu.memory, whose cards count as 16 GiB",
                  NULL);
    workload_note(notes, dump.n_time_sliced,
                  "time-sliced nodes, where a replica counts as its part of a card's memory", NULL);
    workload_note(notes, dump.n_unreadable, "nodes left out because they cannot be read",
                  dump.first_unreadable);
    workload_note(notes, dump.n_other_kinds,
                  "pods left out because they ask for slices or other devices", NULL);
    workload_note(notes, dump.n_without_node,
                  "pods left out because the dump shows no cards on their nodes", NULL);
    workload_note(notes, dump.n_faulty, "pods left out because kerf would refuse them",
                  dump.first_fault);
    return 0;
}
