#include "simulate/dump.h"

#include <uthash.h>

#include "base/quantity.h"
#include "model/names.h"
#include "simulate/documents.h"

/* Node labels that name the cards' model. Failing those, nodes of one machine type have one model.
 */
#define PRODUCT "nvidia.com/gpu.product"
#define GKE_PRODUCT "cloud.google.com/gke-accelerator"
#define MACHINE_TYPE "node.kubernetes.io/instance-type"
static const char *const product_labels[] = {PRODUCT, GKE_PRODUCT};

enum { ASSUMED_MIB = 16384 };

#define CONTAINERS(key) SHAPE(key, KEEP("name"), KEEP("resources"), KEEP("restartPolicy"))

static const struct json_shape item_shape[] = {
    KEEP("kind"),
    SHAPE("metadata", KEEP("name"), KEEP("namespace"),
          SHAPE("labels", KEEP("nvidia.com/gpu.*"), KEEP(GKE_PRODUCT), KEEP(MACHINE_TYPE)),
          SHAPE("annotations", KEEP("hami.io/*"), KEEP("nvidia.com/*"), KEEP("kerf.io/*"))),
    SHAPE("spec", KEEP("nodeName"), KEEP("resources"), KEEP("overhead"),
          SHAPE("nodeSelector", KEEP(PRODUCT), KEEP(GKE_PRODUCT)), CONTAINERS("initContainers"),
          CONTAINERS("containers")),
    SHAPE("status", KEEP("phase"), KEEP("allocatable")),
    {0},
};
static const struct json_shape list_shape[] = {{"items", item_shape, true}, {0}};

/* A node's name, which its pods may bring before or without the node itself. */
struct site {
    char *name;
    bool listed;
    size_t machine;
    struct host staying; /* of the pods without cards */
    int32_t replicas;    /* pods on a card under NVIDIA's time-slicing; else 1 */
    UT_hash_handle hh;
};

struct dump {
    struct workload *workload;
    const struct settings *settings;
    struct site *sites;
    size_t n_items, n_unsized, n_sliced, n_faulty, n_homeless, n_unreadable, n_with_units;
    char *first_fault, *first_unreadable;
};

static void dump_done(struct dump *dump)
{
    struct site *site = dump->sites;
    HASH_CLEAR(hh, dump->sites);
    while (site) {
        struct site *next = site->hh.next;
        free(site->name);
        free(site);
        site = next;
    }
    free(dump->first_fault);
    free(dump->first_unreadable);
}

static struct site *need_site(struct dump *dump, const char *name)
{
    struct site *site;
    HASH_FIND_STR(dump->sites, name, site);
    if (!site) {
        site = NEW(site);
        *site = (struct site){.name = xstrdup(name), .replicas = 1};
        HASH_ADD_KEYPTR(hh, dump->sites, site->name, strlen(name), site);
    }
    return site;
}

static int read_label(const json_t *node, const char *key, int64_t most, int64_t *ret,
                      struct error *err)
{
    const json_t *value = json_at(node, "metadata", "labels", key);
    AUTO_FREE char *number = json_is_integer(value) ? json_write(value) : NULL;
    const char *text = number ? number : json_string_value(value);
    return text && quantity_parse_whole(text, 0, most, ret, err) < 0
               ? error_wrap(err, "label %s \"%.32s\"", key, text)
               : 0;
}

/* For a node that neither kerf nor HAMi serves: the labels of NVIDIA's feature discovery. */
static int read_plain_cards(struct dump *dump, struct site *site, struct offer *offer,
                            const json_t *node, struct error *err)
{
    int64_t count = 0, memory = 0, replicas = 1;
    if (read_label(node, "nvidia.com/gpu.count", MAX_CARDS, &count, err) < 0 ||
        read_label(node, "nvidia.com/gpu.memory", MAX_MEMORY, &memory, err) < 0 ||
        read_label(node, "nvidia.com/gpu.replicas", 1000, &replicas, err) < 0)
        return -1;
    site->replicas = (int32_t)max64(replicas, 1);
    int64_t offered = offer->device_ids / site->replicas;
    if (json_at(node, "status", "allocatable", dump->settings->resources[RESOURCE_COUNT]))
        count = count ? min64(count, offered) : offered;
    if (count > MAX_CARDS)
        return error_set(err, "a node can have at most %d cards", MAX_CARDS);
    dump->n_unsized += count && !memory;
    dump->n_sliced += count && replicas > 1;
    offer_add_cards(offer,
                    (struct card){.slots = (int32_t)max64(dump->settings->split_count, replicas),
                                  .memory = memory ? (int32_t)memory : ASSUMED_MIB},
                    count);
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

/* A card answers to its registered type, and to its node's labels, which selectors name. */
static void mark_types(struct cards *cards, const json_t *labels)
{
    for (size_t i = 0; i < cards->count; i++) {
        AUTO(buf) type = {0};
        if (*cards->items[i].type)
            type_add_model(&type, cards->items[i].type);
        add_products(&type, labels, LENGTH(product_labels));
        if (!type.length && json_text_at(labels, MACHINE_TYPE))
            type_add_model(&type, json_text_at(labels, MACHINE_TYPE));
        set_string(&cards->items[i].type, buf_text(&type));
    }
}

static int read_node(struct dump *dump, const json_t *node, const char *name, struct error *err)
{
    struct site *site = need_site(dump, name);
    AUTO(offer) offer = {0};
    if (site->listed)
        return error_set(err, "is listed twice");
    if (offer_read(&offer, node, dump->settings, err) < 0 ||
        (!offer.cards.count && read_plain_cards(dump, site, &offer, node, err) < 0)) {
        if (!dump->n_unreadable++)
            dump->first_unreadable = xprintf("%.100s: %s", name, err->text);
        return 0;
    }
    /* HAMi's older form has no index. */
    struct cards *cards = &offer.cards;
    bool unnumbered = cards->count > 1 && !cards->items[0].index && !cards->items[1].index;
    for (size_t i = 0; unnumbered && i < cards->count; i++)
        cards->items[i].index = (int32_t)i;
    if (!cards->count)
        return 0;
    mark_types(cards, json_at(node, "metadata", "labels"));
    site->listed = true;
    site->machine = dump->workload->n_machines;
    return workload_add_machine(dump->workload, name, &offer, err);
}

static void wish_for_type(struct job *job, const char *type)
{
    if (!type || !*type || json_at(job->annotations, POD_TYPES))
        return;
    job->annotations = job->annotations ? job->annotations : json_object();
    json_object_set_new(job->annotations, POD_TYPES, json_string(type));
}

/* Of a pod's annotations, the bookings are the bulk, and a simulation makes its own. */
static json_t *wishes_of(json_t *annotations)
{
    json_t *kept = NULL, *value;
    const char *key;
    json_object_foreach (annotations, key, value) {
        if (!text_starts(key, "hami.io/vgpu-") && !text_starts(key, "hami.io/bind-")) {
            kept = kept ? kept : json_object();
            json_object_set_nocheck(kept, key, value);
        }
    }
    return kept;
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
    AUTO(job) job = {pod_read(object, dump->settings), NULL};
    struct pod *pod = job.pod;
    if (!pod)
        return error_set(err, "its name or namespace is malformed");
    if (pod->fault && pod->n_requests && !dump->n_faulty++)
        dump->first_fault = xprintf("%s/%s: %s", pod->namespace, pod->name, pod->fault);
    dump->n_with_units += pod->n_units > 0;
    if (!pod->n_requests || pod->fault) {
        struct site *site = pod->node ? need_site(dump, pod->node) : NULL;
        if (site)
            site->staying =
                (struct host){min64(site->staying.cpu + pod->host.cpu, INT64_MAX / 2),
                              min64(site->staying.memory + pod->host.memory, INT64_MAX / 2)};
        return 0;
    }
    char *name = xprintf("%s/%s", pod->namespace, pod->name);
    free(pod->name);
    pod->name = name;
    job.annotations = wishes_of(json_at(metadata, "annotations"));
    AUTO(buf) selected = {0};
    add_products(&selected, json_at(object, "spec", "nodeSelector"), 1);
    wish_for_type(&job, selected.data);
    return workload_add_job(dump->workload, (struct job){MOVE(job.pod), MOVE(job.annotations)},
                            err);
}

static int read_item(void *arg, json_t *item, struct error *err)
{
    struct dump *dump = arg;
    const char *kind = json_text_at(item, "kind"), *name = json_text_at(item, "metadata", "name");
    /* The API's own lists name the kind once, and not in each item. */
    bool is_pod = kind ? streq(kind, "Pod") : json_at(item, "spec", "containers") != NULL;
    bool is_node = kind ? streq(kind, "Node") : json_at(item, "status", "allocatable") != NULL;
    if (++dump->n_items > MAX_JOBS)
        return error_set(err, "more than %d items", MAX_JOBS);
    if (!is_pod && !is_node)
        return 0;
    if (!name)
        return error_set(err, "the item that ends here has no name");
    if ((is_pod ? read_pod(dump, item, err) : read_node(dump, item, name, err)) < 0)
        return error_wrap(err, "%s %.100s, which ends here", is_pod ? "pod" : "node", name);
    return 0;
}

/* Without a booking, the dump does not say which cards a pod has, so take the first with room. */
static void guess_cards(struct pod *pod, struct cards *cards, int32_t replicas)
{
    for (size_t r = 0; r < pod->n_requests; r++) {
        struct request *request = &pod->requests[r];
        if (replicas > 1) {
            int32_t parts = request->count;
            request->count = (parts + replicas - 1) / replicas;
            request->memory = (int32_t)max64(1, (int64_t)cards->items[0].memory * parts / replicas /
                                                    request->count);
            request->percent = request->cores = 0;
        }
        for (size_t c = 0, left = (size_t)request->count; c < cards->count && left; c++) {
            const struct card *card = &cards->items[c];
            int32_t memory = request_memory(request, card->memory);
            int64_t own = request->kind == CONTAINER_INIT
                              ? 0
                              : grants_load(&pod->grants, card->uuid, true).memory;
            if (card_free_memory(card, card->used) - own >= memory) {
                grants_add(&pod->grants, (struct grant){card->uuid, memory, request->cores,
                                                        request->position, request->kind});
                left--;
            }
        }
    }
}

/* Books a running pod where it is today. */
static void settle(struct job *job, struct cards *cards, int32_t replicas)
{
    struct pod *pod = job->pod;
    bool says_its_size = pod->grants.count;
    for (size_t r = 0; r < pod->n_requests; r++)
        says_its_size &= pod->requests[r].memory > 0;
    if (!pod->grants.count)
        guess_cards(pod, cards, replicas);
    for (size_t c = 0; c < cards->count; c++) {
        struct load load = grants_load(&pod->grants, cards->items[c].uuid, false);
        load_add(&cards->items[c].used, load);
        /* Nothing shows that a pod which takes a whole A100 could do with a whole T4. */
        if (load.slots && !says_its_size)
            wish_for_type(job, cards->items[c].type);
    }
}

static void settle_all(struct dump *dump)
{
    struct workload *workload = dump->workload;
    struct usage_figures *today = &workload->today;
    size_t kept = 0;
    for (size_t i = 0; i < workload->n_jobs; i++) {
        struct job *job = &workload->jobs[i];
        const struct site *site = job->pod->node ? need_site(dump, job->pod->node) : NULL;
        if (site && !site->listed) {
            dump->n_homeless++;
            job_done(job);
            continue;
        }
        if (site)
            settle(job, &workload->machines[site->machine].offer.cards, site->replicas);
        today->offered++;
        today->placed += site != NULL;
        today->demand += workload_demand(workload, job->pod);
        workload->jobs[kept++] = *job;
    }
    workload->n_jobs = kept;
    for (size_t i = 0; i < workload->n_machines; i++) {
        struct offer *offer = &workload->machines[i].offer;
        struct host staying = need_site(dump, workload->machines[i].name)->staying;
        figures_count(today, &offer->cards);
        /* An amount of 0 would say that the node states no limit. */
        offer->host.cpu -= min64(staying.cpu, max64(offer->host.cpu - 1, 0));
        offer->host.memory -= min64(staying.memory, max64(offer->host.memory - 1, 0));
    }
}

/* Those that run today go first, so that none of them loses its room to one that waits. */
static void put_waiting_last(struct workload *workload)
{
    struct job *sorted = NULL;
    size_t count = 0;
    for (int waiting = 0; waiting < 2; waiting++)
        for (size_t i = 0; i < workload->n_jobs; i++)
            if ((workload->jobs[i].pod->node == NULL) == waiting)
                *APPEND(sorted, count) = workload->jobs[i];
    free(workload->jobs);
    workload->jobs = sorted;
}

int dump_read(struct workload *workload, FILE *file, const char *name,
              const struct settings *settings, struct strings *notes, struct error *err)
{
    AUTO(dump) dump = {.workload = workload, .settings = settings};
    if (document_stream(file, name, list_shape, read_item, &dump, err) < 0)
        return -1;
    if (!dump.n_items)
        return error_set(err,
                         "%s: has no items; expected the output of "
                         "\"kubectl get nodes,pods -A -o json\"",
                         name);
    if (dump.n_unreadable && !workload->n_cards)
        return error_set(err, "%s: node %s", name, dump.first_unreadable);
    workload->is_dump = true;
    settle_all(&dump);
    put_waiting_last(workload);
    workload_note(notes, dump.n_unsized,
                  "nodes without the label nvidia.com/gpu.memory, whose cards count as 16 GiB",
                  NULL);
    workload_note(notes, dump.n_sliced,
                  "time-sliced nodes, where a replica counts as its part of a card's memory", NULL);
    workload_note(notes, dump.n_unreadable, "nodes left out because they cannot be read",
                  dump.first_unreadable);
    workload_note(notes, dump.n_with_units,
                  "pods left out because they ask for slices or other devices", NULL);
    workload_note(notes, dump.n_homeless,
                  "pods left out because the dump shows no cards on their nodes", NULL);
    workload_note(notes, dump.n_faulty, "pods left out because kerf would refuse them",
                  dump.first_fault);
    return 0;
}
