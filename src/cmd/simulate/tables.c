#include "cmd/simulate/tables.h"

#include "cmd/simulate/csv.h"
#include "core/ledger.h"
#include "vendor/nvidia/public/names.h"

/* The tables know no slots. Unless its size is stated, a card has 1,000 times MIB_PER_MILLI. */
enum { MIB_PER_MILLI = 16, SLOTS = 1000, LONGEST_TEXT = 1024 };

enum { NAME, CPU, MEMORY, CARDS, MODELS, CARD_MEMORY, MILLI, TEAM, GANG, CREATION, DELETION };

enum { LARGEST_GANG = 4096 };

/* In seconds. It is late enough for Unix time, and refuses Unix time in milliseconds. */
#define LATEST_TIME INT64_C(100000000000)

static const struct csv_column node_columns[] = {
    [NAME] = {"sn", "name", false},
    [CPU] = {"cpu_milli", NULL, false},
    [MEMORY] = {"memory_mib", NULL, false},
    [CARDS] = {"gpu", "num_gpu", false},
    [MODELS] = {"model", NULL, true},
    [CARD_MEMORY] = {"gpu_memory_mib", NULL, true},
    {0},
};

static const struct csv_column pod_columns[] = {
    [NAME] = {"name", "pod", false},
    [CPU] = {"cpu_milli", NULL, false},
    [MEMORY] = {"memory_mib", NULL, false},
    [CARDS] = {"num_gpu", NULL, false},
    [MODELS] = {"gpu_spec", NULL, true},
    [CARD_MEMORY] = {"gpu_memory_mib", NULL, true},
    [MILLI] = {"gpu_milli", NULL, true},
    [TEAM] = {"team", NULL, true},
    [GANG] = {"gang", NULL, true},
    [CREATION] = {"creation_time", NULL, true},
    [DELETION] = {"deletion_time", NULL, true},
    {0},
};

static int check_length(const struct csv *csv, int column, struct error *err)
{
    if (strlen(csv_text(csv, column)) <= LONGEST_TEXT)
        return 0;
    error_write(err, "is longer than %d bytes", LONGEST_TEXT);
    return csv_blame(csv, column, err);
}

/* Reads the columns that both tables have. `least` is the lower bound of CPU and memory. */
static int read_common(const struct csv *csv, int64_t least, struct cpu_memory *cpu_memory,
                       int64_t *cards, struct error *err)
{
    if (!*csv_text(csv, NAME)) {
        error_write(err, "is empty");
        return csv_blame(csv, NAME, err);
    }
    if (check_length(csv, NAME, err) < 0 || check_length(csv, MODELS, err) < 0)
        return -1;
    if (csv_number(csv, CPU, least, 1000000000, &cpu_memory->cpu, err) < 0 ||
        csv_number(csv, MEMORY, least, 1000000000, &cpu_memory->memory, err) < 0)
        return -1;
    cpu_memory->memory <<= 20;
    return csv_number(csv, CARDS, 0, MAX_DEVICES, cards, err);
}

static int read_node(struct workload *workload, const struct csv *csv, json_t *lines,
                     struct error *err)
{
    AUTO(node_resources) resources = {0};
    AUTO(buf) type = {0};
    int64_t count = 0, memory = INT64_C(1000) * MIB_PER_MILLI;
    const char *name = csv_text(csv, NAME);
    if (strcasecmp(name, "total") == 0 || strcasecmp(name, "sum") == 0) {
        error_write(err, "\"%s\" looks like a row of sums; remove it, or rename the node", name);
        return csv_blame(csv, NAME, err);
    }
    if (read_common(csv, 1, &resources.cpu_memory, &count, err) < 0)
        return -1;
    if (count && csv_has(csv, CARD_MEMORY)) {
        if (csv_number(csv, CARD_MEMORY, 1, MAX_MEMORY, &memory, err) < 0)
            return -1;
        workload->has_card_sizes = true;
    }
    if (json_at(lines, name)) {
        error_write(err, "\"%.64s\" is on line %lld already", name, json_int_at(lines, name));
        return csv_blame(csv, NAME, err);
    }
    json_object_set_new_nocheck(lines, name, json_integer((json_int_t)csv->line));
    type_add_model(&type, csv_text(csv, MODELS));
    resources_add_cards(
        &resources, (struct device){.type = type.data, .slots = SLOTS, .memory = (int32_t)memory},
        count);
    if (workload_add_node(workload, name, &resources, err) < 0)
        return csv_blame(csv, NAME, err);
    return 0;
}

static json_t *constraint_for_models(const char *spec)
{
    AUTO(buf) types = {0};
    AUTO_FREE char *copy = xstrdup(spec);
    for (char *rest = copy, *model; (model = strsep(&rest, "|"));) {
        model = text_trim(model);
        if (*model) {
            type_add_model(&types, model);
            buf_add(&types, ",", 1);
        }
    }
    if (!types.length)
        return NULL;
    return json_pack("{ss}", POD_TYPES, types.data);
}

/* Reads what a pod asks of each of its `request->count` cards. */
static int read_share(const struct workload *workload, const struct csv *csv,
                      struct request *request, struct error *err)
{
    int64_t memory = 0, milli = 0;
    int64_t least = min64(request->count, 1); /* only a pod without cards may have 0, or a blank */
    bool needs_memory = request->count && !csv_has(csv, MILLI);
    if ((needs_memory || *csv_text(csv, CARD_MEMORY)) &&
        csv_number(csv, CARD_MEMORY, needs_memory ? 1 : 0, MAX_MEMORY, &memory, err) < 0)
        return -1;
    if (memory && request->count && !workload->has_card_sizes) {
        error_write(err, "needs the cards' sizes; add a column gpu_memory_mib to the nodes");
        return csv_blame(csv, CARD_MEMORY, err);
    }
    if (memory)
        least = 0;
    if ((least || *csv_text(csv, MILLI)) && csv_number(csv, MILLI, least, 1000, &milli, err) < 0)
        return -1;
    if (memory)
        request->memory = (int32_t)memory;
    else if (workload->has_card_sizes) /* only a percentage means the same part of any card */
        request->percent = (int32_t)(milli + 9) / 10;
    else
        request->memory = (int32_t)milli * MIB_PER_MILLI;
    return 0;
}

static int read_times(const struct csv *csv, struct job_times *ret, struct error *err)
{
    int64_t deletion = 0;
    if (csv_number(csv, CREATION, 0, LATEST_TIME, &ret->arrival, err) < 0)
        return -1;
    ret->duration = FOREVER;
    if (!*csv_text(csv, DELETION))
        return 0;
    if (csv_number(csv, DELETION, 0, LATEST_TIME, &deletion, err) < 0)
        return -1;
    if (deletion < ret->arrival) {
        error_write(err,
                    "%lld is before the creation_time, %lld; leave it empty if the pod never ends",
                    (long long)deletion, (long long)ret->arrival);
        return csv_blame(csv, DELETION, err);
    }
    ret->duration = deletion - ret->arrival;
    return 0;
}

static int read_pod(struct workload *workload, const struct csv *csv, struct error *err)
{
    struct cpu_memory cpu_memory = {0};
    int64_t count = 0;
    if (read_common(csv, 0, &cpu_memory, &count, err) < 0)
        return -1;
    struct request request = {.count = (int32_t)count};
    if (read_share(workload, csv, &request, err) < 0)
        return -1;
    struct pod *pod = NEW(pod);
    *pod = (struct pod){.name = xstrdup(csv_text(csv, NAME)), .cpu_memory = cpu_memory};
    if (count) {
        pod->kind = share_kind();
        *APPEND(pod->requests, pod->n_requests) = request;
    }
    struct workload_job job = {.pod = pod,
                               .annotations = constraint_for_models(csv_text(csv, MODELS))};
    if (workload_add_job(workload, job, err) < 0)
        return csv_blame(csv, NAME, err);
    return 0;
}

/* The teams and the gangs of the rows so far. */
struct membership {
    json_t *teams;        /* for number_of_key() */
    json_t *last_members; /* the last job of each gang, by "TEAM_NUMBER GANG" */
};

static void membership_done(struct membership *membership)
{
    json_decref(membership->teams);
    json_decref(membership->last_members);
}

/* As in kubectl, a pod with no namespace is in `default`. */
static uint32_t need_team(struct workload *workload, struct membership *seen, const char *name)
{
    if (!*name)
        name = "default";
    uint32_t team = number_of_key(seen->teams, name);
    if (team == workload->teams.count)
        strings_add(&workload->teams, name);
    return team;
}

/* Returns how many members the gang now has. Until list_units(), only its first job keeps up. */
static uint32_t join_gang(struct workload *workload, struct membership *seen, const char *name)
{
    uint32_t index = (uint32_t)workload->n_jobs - 1;
    struct workload_job *job = &workload->jobs[index];
    AUTO_FREE char *key = xprintf("%u %s", job->team, name);
    job->first_member = index;
    if (json_at(seen->last_members, key)) {
        struct workload_job *last = &workload->jobs[json_int_at(seen->last_members, key)];
        last->next_member = index;
        job->first_member = last->first_member;
    }
    json_object_set_new_nocheck(seen->last_members, key, json_integer(index));
    workload->n_gangs = json_object_size(seen->last_members);
    struct workload_job *first = &workload->jobs[job->first_member];
    first->n_members++;
    job->n_members = first->n_members;
    return job->n_members;
}

static bool is_namespace(const char *name)
{
    return strlen(name) <= 63 && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

/* For the job that was read last. */
static int read_membership(struct workload *workload, const struct csv *csv,
                           struct membership *seen, struct error *err)
{
    if (check_length(csv, TEAM, err) < 0 || check_length(csv, GANG, err) < 0)
        return -1;
    if (workload->quotas && !is_namespace(csv_text(csv, TEAM))) {
        error_write(err, "\"%.64s\" can have no quota: a namespace is up to 63 of a-z, 0-9 and -",
                    csv_text(csv, TEAM));
        return csv_blame(csv, TEAM, err);
    }
    if (csv_has(csv, TEAM))
        workload->jobs[workload->n_jobs - 1].team = need_team(workload, seen, csv_text(csv, TEAM));
    if (*csv_text(csv, GANG) && join_gang(workload, seen, csv_text(csv, GANG)) > LARGEST_GANG) {
        error_write(err,
                    "\"%.64s\" has more than %d pods; leave the cell empty for a pod in no gang",
                    csv_text(csv, GANG), LARGEST_GANG);
        return csv_blame(csv, GANG, err);
    }
    return 0;
}

static void list_units(struct workload *workload)
{
    for (uint32_t i = 0; workload->n_gangs && i < workload->n_jobs; i++) {
        struct workload_job *job = &workload->jobs[i];
        if (job->n_members && job->first_member != i)
            job->n_members = workload->jobs[job->first_member].n_members;
        else
            *APPEND(workload->units, workload->n_units) = i;
    }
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

static int require_column(const struct csv *csv, int column, struct error *err)
{
    if (csv_has(csv, column))
        return 0;
    return error_set(err, "%s:%zu: the header has no column %s", csv->file, csv->line,
                     csv->columns[column].name);
}

int tables_read_pods(struct workload *workload, const char *file, const struct buf *bytes,
                     enum table_times times, struct error *err)
{
    struct csv_column columns[LENGTH(pod_columns)];
    memcpy(columns, pod_columns, sizeof columns);
    if (times == TIMES_IGNORED)
        columns[CREATION] = (struct csv_column){0};
    AUTO(csv) csv = {0};
    if (csv_open(&csv, file, bytes, columns, err) < 0 ||
        (!csv_has(&csv, CARD_MEMORY) && require_column(&csv, MILLI, err) < 0))
        return -1;
    if (workload->quotas && require_column(&csv, TEAM, err) < 0)
        return error_wrap(err, "--quotas");
    bool has_times = times == TIMES_REQUIRED;
    if (times == TIMES_OPTIONAL)
        has_times = csv_has(&csv, CREATION) || csv_has(&csv, DELETION);
    if (has_times &&
        (require_column(&csv, CREATION, err) < 0 || require_column(&csv, DELETION, err) < 0))
        return -1;
    AUTO(membership) seen = {json_object(), json_object()};
    size_t n_times = 0;
    int result;
    while ((result = csv_next(&csv, err)) > 0)
        if (read_pod(workload, &csv, err) < 0 || read_membership(workload, &csv, &seen, err) < 0 ||
            (has_times && read_times(&csv, APPEND(workload->times, n_times), err) < 0))
            return -1;
    list_units(workload);
    return result;
}

static json_t *models_of_nodes(const struct workload *workload)
{
    json_t *models = json_object();
    for (size_t i = 0; i < workload->n_nodes; i++) {
        const struct devices *cards = resources_cards(&workload->nodes[i].resources);
        if (cards->count)
            json_object_set_new(models, cards->items[0].type, json_true());
    }
    return models;
}

static bool accepts_any(const char *constraint, json_t *models)
{
    AUTO(strings) wanted = {0};
    strings_split(&wanted, constraint);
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
    AUTO_JSON *satisfiable = json_object(); /* by constraint, since many pods share one */
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < workload->n_jobs; i++) {
        const struct workload_job *job = &workload->jobs[i];
        const char *constraint = json_text_at(job->annotations, POD_TYPES);
        if (!constraint || !job->pod->n_requests)
            continue;
        if (!json_at(satisfiable, constraint))
            json_object_set_new(satisfiable, constraint,
                                json_boolean(accepts_any(constraint, models)));
        if (json_is_false(json_at(satisfiable, constraint)) && !count++)
            first = job->pod->name;
    }
    workload_note(notes, count, "pods whose gpu_spec names no node's model", first);
}

void tables_note_gangs_of_one(const struct workload *workload, struct strings *notes)
{
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < workload->n_jobs; i++)
        if (workload->jobs[i].n_members == 1 && !count++)
            first = workload->jobs[i].pod->name;
    workload_note(notes, count, "pods that are alone in their gang", first);
}
