/*
 * FTI's two APIs and NEC's, in memory and on a clock of the test's, for thousands of runs. The
 * simulated servers in sim/ check the messages; these check only what the messages do.
 */
#pragma once

#include "features/fabric/client/protocol.h"
#include "support.h"

#define MODEL "Tesla T4"

enum { CARDS = 6, JOB_MS = 3000, LIST_LAG_MS = 4000 };
enum api { CM, FM, NEC, N_APIS };
enum place { FREE, HERE, ELSEWHERE };

/* What the next attach, or the next detach, meets. */
enum fault {
    NO_FAULT,
    REFUSED,     /* 400, with no effect */
    UNAVAILABLE, /* 503, with no effect */
    GATEWAY,     /* 504, and the effect comes later */
    JOB_FAILS,   /* ADD_FAILED, REMOVE_FAILED or FAILED; FM's card is Critical, or its call a 500 */
    JOB_IS_SLOW, /* CM's count has risen, or NEC's apply is SUSPENDED, for several deadlines */
    N_FAULTS
};

struct model_job {
    int card;
    bool add, fails, is_suspended, is_over;
    int64_t due;
};

struct model {
    enum api api;
    int64_t now;
    struct model_card {
        enum place place, listed; /* NEC's list follows `place` at `list_at` */
        int64_t list_at;
        const char *failed; /* CM's status of a device that it lists, but that may not be there */
        bool is_critical;
        bool is_in_use; /* by the node's driver, or by someone other than kerf */
    } cards[CARDS];
    int count; /* CM's device_count */
    struct model_job jobs[256];
    int n_jobs, n_added;
    enum fault faults[2]; /* by `add` */
    bool lists_no_applies;
};

static const char *const card_uuids[CARDS] = {"GPU-0", "GPU-1", "GPU-2", "GPU-3", "GPU-4", "GPU-5"};

static inline int number_of(const char *name)
{
    return name[strlen(name) - 1] - '0';
}

static inline struct model_job *running_job(struct model *model, int card)
{
    for (struct model_job *job = model->jobs; job < model->jobs + model->n_jobs; job++)
        if (!job->is_over && (card < 0 || job->card == card))
            return job;
    return NULL;
}

static inline void model_advance(struct model *model, int64_t ms)
{
    model->now += ms;
    for (struct model_job *job = model->jobs; job < model->jobs + model->n_jobs; job++) {
        struct model_card *card = &model->cards[job->card];
        if (job->is_over || job->due > model->now)
            continue;
        job->is_over = true;
        card->failed = NULL;
        if (job->fails && model->api == CM) {
            card->failed = job->add ? "ADD_FAILED" : "REMOVE_FAILED";
            model->count += !job->add;
        }
        if (job->fails)
            continue;
        assert_false(card->is_in_use);
        model->n_added += job->add;
        card->place = job->add ? HERE : FREE;
        card->list_at = model->now + LIST_LAG_MS;
    }
    for (int i = 0; i < CARDS; i++)
        if (model->cards[i].list_at <= model->now)
            model->cards[i].listed = model->cards[i].place;
}

/* Returns the HTTP status. */
static inline int start_job(struct model *model, int card, bool add)
{
    enum fault fault = model->faults[add];
    model->faults[add] = NO_FAULT;
    if (fault == REFUSED)
        return 400;
    if (fault == UNAVAILABLE || (fault == JOB_FAILS && model->api == FM && !add))
        return 503;
    bool is_slow = fault == JOB_IS_SLOW && model->api != FM && !model->lists_no_applies;
    assert_true(model->n_jobs < (int)LENGTH(model->jobs));
    model->jobs[model->n_jobs++] =
        (struct model_job){card, add, fault == JOB_FAILS && model->api != FM, is_slow,
                           .due = model->now + (is_slow ? 70000 : JOB_MS)};
    model->cards[card].is_critical = fault == JOB_FAILS && model->api == FM;
    model->count += add ? 1 : -1;
    return fault == GATEWAY ? 504 : 200;
}

static inline int free_card(struct model *model)
{
    for (int i = 0; i < CARDS; i++)
        if (model->cards[i].place == FREE && !model->cards[i].failed && !running_job(model, i))
            return i;
    return -1;
}

#define CONDITION "[{'column':'model','operator':'eq','value':'" MODEL "'}]"

static inline json_t *fm_machine(const struct model *model, int only)
{
    json_t *list = test_json("[{'res_type':'memory','res_uuid':'m'}]");
    for (int i = 0; i < CARDS; i++)
        if (model->cards[i].place == HERE && (only < 0 || only == i))
            json_array_append_new(
                list, test_json("{'res_type':'gpu','res_uuid':'res-%d','res_serial_num':'GPU-%d',"
                                "'res_op_status':'%d0','res_spec':{'condition':" CONDITION "}}",
                                i, i, model->cards[i].is_critical ? 2 : 0));
    return json_pack("{s{s[{so}]}}", "data", "machines", "resources", list);
}

/* The call returns when its work is done. One whose caller is gone is carried out all the same. */
static inline int fm_write(struct model *model, const struct fabric_call *call, bool waits,
                           json_t **reply)
{
    const json_t *machine = json_array_get(json_at(call->body, "tenants", "machines"), 0);
    const json_t *spec =
        json_array_get(json_at(json_array_get(json_at(machine, "resources"), 0), "res_specs"), 0);
    bool add = streq(call->method, "PATCH");
    int card = add ? free_card(model) : number_of(json_text_at(spec, "res_uuid"));
    if (card < 0 || running_job(model, card) || (!add && model->cards[card].place != HERE))
        return 404;
    int status = start_job(model, card, add);
    if (status == 200 && waits) {
        model_advance(model, JOB_MS);
        *reply = fm_machine(model, card);
    }
    return status;
}

/* A device that is on its way is not listed, and one that is leaving looks like any other. */
static inline json_t *cm_machine(const struct model *model)
{
    json_t *list = json_array();
    for (int i = 0; i < CARDS; i++)
        if (model->cards[i].place == HERE || model->cards[i].failed)
            json_array_append_new(
                list, test_json("{'device_id':'GPU-%d','status':'%s','status_reason':'link down',"
                                "'detail':{'res_uuid':'res-%d','res_op_status':'%d'}}",
                                i, text_or(model->cards[i].failed, "ADD_COMPLETE"), i,
                                model->cards[i].is_critical ? 2 : 0));
    json_t *spec =
        test_json("{'spec_uuid':'s','type':'gpu','device_count':%d,'max_resspec_count':4,"
                  "'selector':{'expression':{'conditions':" CONDITION "}}}",
                  model->count);
    json_object_set_new(spec, "devices", list);
    return json_pack("{s{s{s{s[o]}}}}", "data", "cluster", "machine", "resspecs", spec);
}

static inline int cm_write(struct model *model, const json_t *body)
{
    const json_t *more = json_at(body, "increase_resource_count"),
                 *less = json_at(body, "remove_resources");
    if (more) {
        assert_int_equal(json_int_at(more, "device_count"), model->count + 1);
        return free_card(model) < 0 ? 400 : start_job(model, free_card(model), true);
    }
    int card = number_of(json_string_value(json_array_get(json_at(less, "devices"), 0)));
    if (running_job(model, card)) { /* a lower count would take another card along */
        assert_true(json_int_at(less, "device_count") >= model->count);
        return 409;
    }
    assert_int_equal(json_int_at(less, "device_count"), model->count - 1);
    return start_job(model, card, false);
}

#define LINKS(id) \
    "{'type':'eeio','deviceID':'" id "'},{'type':'destinationFabricAdapter','deviceID':'" id "'}"

static inline json_t *nec_card(const struct model *model, int i)
{
    static const char *const links[] = {
        [FREE] = "", [HERE] = LINKS("io"), [ELSEWHERE] = LINKS("far")};
    return test_json(
        "{'detected':true,'device':{'deviceID':'res-%d','type':'GPU','model':'tesla t4',"
        "'status':{'state':'Enabled','health':'%s'},'links':[%s]}}",
        i, model->cards[i].is_critical ? "Critical" : "OK", links[model->cards[i].listed]);
}

static inline json_t *nec_apply(const struct model *model, int number)
{
    const struct model_job *job = &model->jobs[number];
    const char *status = job->is_suspended ? "SUSPENDED" : "IN_PROGRESS";
    if (job->is_over)
        status = job->fails ? "FAILED" : "COMPLETED";
    return test_json("{'applyID':'%d','status':'%s','procedures':[{'operation':'%s',"
                     "'sourceDeviceID':'io','destinationDeviceID':'res-%d'}]}",
                     number, status, job->add ? "connect" : "disconnect", job->card);
}

#define ADAPTER(id, type, role, links)                                               \
    "{'detected':true,'device':{'deviceID':'" id "','type':'" type "FabricAdapter'," \
    "'attribute':{'deviceSpecificInformation':{'status':'" role "'}},'links':[" links "]}}"
#define HOST \
    ADAPTER("host", "source", "eesv", "{'type':'destinationFabricAdapter','deviceID':'io'}")

/* NULL for what does not exist. */
static inline json_t *nec_read(const struct model *model, const char *path)
{
    AUTO_JSON *list = json_array();
    if (streq(path, "/nodes?detail=true"))
        return test_json("{'nodes':[{'id':'other'},{'id':'FSAS-CDI://M','resources':[" HOST "]}]}");
    if (streq(path, "/resources/host"))
        return test_json(HOST);
    if (streq(path, "/resources/io"))
        return test_json("{'resource':" ADAPTER("io", "destination", "eeio", "") "}");
    if (text_starts(path, "/resources/"))
        return nec_card(model, number_of(path));
    if (text_starts(path, "/layout-apply/"))
        return nec_apply(model, (int)strtol(strrchr(path, '/') + 1, NULL, 10));
    if (streq(path, "/resources?detail=true")) {
        for (int i = 0; i < CARDS; i++)
            json_array_append_new(list, nec_card(model, i));
        return json_pack("{sO}", "resources", list);
    }
    for (int i = model->n_jobs; i-- && json_array_size(list) < 20;)
        json_array_append_new(list, nec_apply(model, i));
    return model->lists_no_applies ? NULL : json_pack("{sO}", "applyResults", list);
}

static inline int nec_write(struct model *model, const json_t *body, json_t **reply)
{
    const json_t *procedure = json_array_get(json_at(body, "procedures"), 0);
    bool add = streq(json_text_at(procedure, "operation"), "connect");
    int card = number_of(json_text_at(procedure, "destinationDeviceID"));
    assert_string_equal(json_text_at(procedure, "sourceDeviceID"), "io");
    if (running_job(model, -1)) {
        *reply = test_json("{'code':'E40010','message':'busy'}");
        return 409;
    }
    if (model->cards[card].place != (add ? FREE : HERE))
        model->faults[add] = JOB_FAILS;
    int status = start_job(model, card, add);
    *reply = test_json("{'applyID':'%d'}", model->n_jobs - 1);
    return status;
}

/* Answers a call, of the fabric or of the API server. `waits` is false if the caller is gone. */
static inline int model_answer(struct model *model, const struct fabric_call *call, bool waits,
                               json_t **reply)
{
    bool reads = streq(call->method, "GET");
    assert_true(reads || call->unrepeatable);
    if (call->service == FABRIC_KUBERNETES)
        *reply = test_json("{'spec':{'providerID':'fsas-cdi://m'},'metadata':{'annotations':{"
                           "'machine.openshift.io/machine':'a/b','metal3.io/BareMetalHost':'a/c',"
                           "'cluster-manager.cdi.io/machine':'m'}}}");
    else if (model->api == NEC && reads)
        *reply = nec_read(model, call->path + strlen("/cdim/api/v1"));
    else if (model->api == NEC)
        return nec_write(model, call->body, reply);
    else if (strstr(call->path, "/available-reserved-resources"))
        *reply = test_json("{'reserved_res_num_per_fabric':%d}", free_card(model) >= 0);
    else if (reads)
        *reply = model->api == CM ? cm_machine(model) : fm_machine(model, -1);
    else
        return model->api == CM ? cm_write(model, call->body) : fm_write(model, call, waits, reply);
    return *reply ? 200 : 404;
}
