#include "simulate/tables.h"

#include "model/names.h"
#include "simulate/csv.h"

/* The tables know thousandths of a card and no slots, so all cards are alike but for the model. */
enum { MIB_PER_MILLI = 16, SLOTS = 1000, LONGEST_TEXT = 1024 };

enum { NAME, CPU, MEMORY, CARDS, MODELS, MILLI };

static const struct csv_column node_columns[] = {
    [NAME] = {"sn", "name", false},         [CPU] = {"cpu_milli", NULL, false},
    [MEMORY] = {"memory_mib", NULL, false}, [CARDS] = {"gpu", "num_gpu", false},
    [MODELS] = {"model", NULL, true},       {0},
};

static const struct csv_column pod_columns[] = {
    [NAME] = {"name", "pod", false},
    [CPU] = {"cpu_milli", NULL, false},
    [MEMORY] = {"memory_mib", NULL, false},
    [CARDS] = {"num_gpu", NULL, false},
    [MODELS] = {"gpu_spec", NULL, true},
    [MILLI] = {"gpu_milli", NULL, false},
    {0},
};

/* The columns that both tables have. */
static int read_common(const struct csv *csv, int64_t least, struct host *host, int64_t *cards,
                       struct error *err)
{
    if (!*csv_text(csv, NAME)) {
        error_write(err, "is empty");
        return csv_blame(csv, NAME, err);
    }
    for (int column = NAME; column <= MODELS; column += MODELS - NAME) {
        if (strlen(csv_text(csv, column)) > LONGEST_TEXT) {
            error_write(err, "is longer than %d bytes", LONGEST_TEXT);
            return csv_blame(csv, column, err);
        }
    }
    if (csv_number(csv, CPU, least, 1000000000, &host->cpu, err) < 0 ||
        csv_number(csv, MEMORY, least, 1000000000, &host->memory, err) < 0)
        return -1;
    host->memory <<= 20;
    return csv_number(csv, CARDS, 0, MAX_CARDS, cards, err);
}

static int read_node(struct workload *workload, const struct csv *csv, json_t *lines,
                     struct error *err)
{
    AUTO(offer) offer = {0};
    AUTO(buf) type = {0};
    int64_t count = 0;
    const char *name = csv_text(csv, NAME);
    if (strcasecmp(name, "total") == 0 || strcasecmp(name, "sum") == 0) {
        error_write(err, "\"%s\" looks like a row of sums; remove it, or rename the node", name);
        return csv_blame(csv, NAME, err);
    }
    if (read_common(csv, 1, &offer.host, &count, err) < 0)
        return -1;
    if (json_at(lines, name)) {
        error_write(err, "\"%.64s\" is on line %lld already", name, json_int_at(lines, name));
        return csv_blame(csv, NAME, err);
    }
    json_object_set_new_nocheck(lines, name, json_integer((json_int_t)csv->line));
    type_add_model(&type, csv_text(csv, MODELS));
    offer_add_cards(
        &offer, (struct card){.type = type.data, .slots = SLOTS, .memory = 1000 * MIB_PER_MILLI},
        count);
    return workload_add_machine(workload, name, &offer, err) < 0 ? csv_blame(csv, NAME, err) : 0;
}

static json_t *wish_for_models(const char *spec)
{
    AUTO(buf) types = {0};
    AUTO_FREE char *copy = xstrdup(spec);
    for (char *rest = copy, *model; (model = strsep(&rest, "|"));) {
        if (*(model = text_trim(model))) {
            type_add_model(&types, model);
            buf_add(&types, ",", 1);
        }
    }
    return types.length ? json_pack("{ss}", POD_TYPES, types.data) : NULL;
}

static int read_pod(struct workload *workload, const struct csv *csv, struct error *err)
{
    struct host host = {0};
    int64_t count = 0, milli = 0;
    if (read_common(csv, 0, &host, &count, err) < 0)
        return -1;
    if ((count || *csv_text(csv, MILLI)) &&
        csv_number(csv, MILLI, count > 0, 1000, &milli, err) < 0)
        return -1;
    struct pod *pod = NEW(pod);
    *pod = (struct pod){.name = xstrdup(csv_text(csv, NAME)), .host = host};
    if (count)
        *APPEND(pod->requests, pod->n_requests) =
            (struct request){.count = (int32_t)count, .memory = (int32_t)milli * MIB_PER_MILLI};
    struct job job = {pod, wish_for_models(csv_text(csv, MODELS))};
    return workload_add_job(workload, job, err) < 0 ? csv_blame(csv, NAME, err) : 0;
}

int tables_read_nodes(struct workload *workload, const char *file, const struct buf *bytes,
                      struct error *err)
{
    AUTO(csv) csv = {0};
    AUTO_JSON *lines = json_object();
    int result = csv_open(&csv, file, bytes, node_columns, err);
    while (result == 0 && (result = csv_next(&csv, err)) > 0)
        result = read_node(workload, &csv, lines, err);
    return result;
}

int tables_read_pods(struct workload *workload, const char *file, const struct buf *bytes,
                     struct error *err)
{
    AUTO(csv) csv = {0};
    int result = csv_open(&csv, file, bytes, pod_columns, err);
    while (result == 0 && (result = csv_next(&csv, err)) > 0)
        result = read_pod(workload, &csv, err);
    return result;
}

static json_t *models_of_nodes(const struct workload *workload)
{
    json_t *models = json_object();
    for (size_t i = 0; i < workload->n_machines; i++)
        if (workload->machines[i].offer.cards.count)
            json_object_set_new(models, workload->machines[i].offer.cards.items[0].type,
                                json_true());
    return models;
}

static bool accepts_any(const char *wish, json_t *models)
{
    AUTO(strings) wanted = {0};
    strings_split(&wanted, wish);
    const char *model;
    json_t *value;
    json_object_foreach (models, model, value)
        if (type_is_wanted(model, &wanted, &(struct strings){0}))
            return true;
    return false;
}

void tables_note_unknown_models(const struct workload *workload, struct strings *notes)
{
    AUTO_JSON *models = models_of_nodes(workload);
    AUTO_JSON *verdicts = json_object();
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < workload->n_jobs; i++) {
        const struct job *job = &workload->jobs[i];
        const char *wish = json_text_at(job->annotations, POD_TYPES);
        if (!wish || !job->pod->n_requests)
            continue;
        if (!json_at(verdicts, wish))
            json_object_set_new(verdicts, wish, json_boolean(accepts_any(wish, models)));
        if (json_is_false(json_at(verdicts, wish)) && !count++)
            first = job->pod->name;
    }
    workload_note(notes, count, "pods whose gpu_spec names no node's model", first);
}
