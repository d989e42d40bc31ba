/*
 * FTI's cluster manager. A machine has a "spec" for each model that it may have, with a count of
 * devices. A resize sets that count and returns, and the devices follow.
 */
#include "features/fabric/client/fti.h"
#include "features/fabric/client/machine_id.h"

enum { MOST_COUNT = 1 << 20 };

static const struct field_mask machine_mask[] = {
    KEEP_IN("data", KEEP_IN("cluster", KEEP_IN("machine", KEEP("resspecs")))),
    {0},
};

static const char *machine_id(struct fabric_exchange *exchange)
{
    return machine_id_by_host(exchange, OPENSHIFT_MACHINE);
}

static char *machine_path(const struct fti_settings *settings, const char *id)
{
    return xprintf("/cluster_manager/cluster_autoscaler/v3/tenants/%s/clusters/%s/machines/%s",
                   settings->tenant_uuid, settings->cluster_uuid, id);
}

static const char *model_of(const json_t *spec)
{
    return fti_model_of(json_at(spec, "selector", "expression", "conditions"));
}

static bool is_of_gpus(const json_t *spec)
{
    return streq(fti_text(spec, "type"), "gpu");
}

static int64_t count_of(const json_t *spec)
{
    return max64(0, min64(json_int_at(spec, "device_count"), MOST_COUNT));
}

static const json_t *find_spec(const struct fti_machine *machine, const char *model)
{
    for_each_json (spec, machine->specs)
        if (is_of_gpus(spec) && streq(model_of(spec), model))
            return spec;
    return NULL;
}

/* The operator knows only these three, and waits while a device has any other status. */
static enum fti_state state_of(const json_t *device)
{
    const char *status = fti_text(device, "status");
    if (streq(status, "ADD_COMPLETE"))
        return FTI_ATTACHED;
    if (streq(status, "ADD_FAILED"))
        return FTI_ADD_FAILED;
    if (streq(status, "REMOVE_FAILED"))
        return FTI_REMOVE_FAILED;
    return FTI_CHANGING;
}

static int64_t count_attached(const json_t *spec)
{
    int64_t count = 0;
    for_each_json (device, json_at(spec, "devices"))
        if (state_of(device) == FTI_ATTACHED)
            count++;
    return count;
}

static struct fti_card read_device(const json_t *spec, const json_t *device)
{
    const json_t *detail = json_at(device, "detail");
    struct fti_card card = {.key = fti_text(device, "device_id"),
                            .id = fti_text(detail, "res_uuid"),
                            .uuid = fti_text(device, "device_id"),
                            .model = model_of(spec),
                            .health = fti_text(detail, "res_op_status"),
                            .reason = fti_text(device, "status_reason"),
                            .state = state_of(device),
                            .spec = spec};
    if (!*card.id)
        card.id = card.key;
    return card;
}

static bool read_machine(struct fti_machine *machine, const json_t *reply, const char *model)
{
    machine->specs = json_at(reply, "data", "cluster", "machine", "resspecs");
    const json_t *wanted = find_spec(machine, model);
    for_each_json (spec, machine->specs) {
        if (!is_of_gpus(spec))
            continue;
        for_each_json (device, json_at(spec, "devices")) {
            /* It may have no ID until the fabric has picked it. */
            if (*fti_text(device, "device_id") || state_of(device) == FTI_ATTACHED)
                *APPEND(machine->cards, machine->n_cards) = read_device(spec, device);
            else
                machine->changing |= spec == wanted && state_of(device) == FTI_CHANGING;
        }
    }
    int64_t count = count_of(wanted), most = json_int_at(wanted, "max_resspec_count");
    machine->changing |= count > (int64_t)json_array_size(json_at(wanted, "devices")) ||
                         count < count_attached(wanted);
    machine->full = most > 0 && count >= most;
    return json_is_array(machine->specs);
}

static bool check_model(struct fabric_exchange *exchange, const struct fti_machine *machine)
{
    if (find_spec(machine, exchange->operation->model))
        return true;
    AUTO(buf) models = {0};
    for_each_json (spec, machine->specs)
        if (is_of_gpus(spec))
            buf_join(&models, ", ", model_of(spec));
    return fabric_exchange_end(
        exchange, FABRIC_REJECTED, "machine %s has no resource spec for the model %s; it has: %s",
        machine->id, exchange->operation->model, text_or(models.data, "none"));
}

/* Takes `body`. */
static void resize(struct fabric_exchange *exchange, const struct fti_machine *machine,
                   json_t *body)
{
    AUTO_FREE char *start = machine_path(&exchange->fti, machine->id),
                   *path = xprintf("%s/actions/resize", start);
    fabric_exchange_write_once(
        exchange, (struct fabric_call){"POST", path, .body = body, .mask = machine_mask});
}

static void add_card(struct fabric_exchange *exchange, const struct fti_machine *machine)
{
    const json_t *spec = find_spec(machine, exchange->operation->model);
    resize(exchange, machine,
           json_pack("{s{ss sI}}", "increase_resource_count", "spec_uuid",
                     fti_text(spec, "spec_uuid"), "device_count", (json_int_t)count_of(spec) + 1));
}

/* An earlier try may have lowered the count already. It never goes below the cards that stay. */
static void remove_card(struct fabric_exchange *exchange, const struct fti_machine *machine,
                        const struct fti_card *card)
{
    int64_t staying = count_attached(card->spec);
    if (card->state == FTI_ATTACHED)
        staying--;
    resize(exchange, machine,
           json_pack("{s{ss sI s[s]}}", "remove_resources", "spec_uuid",
                     fti_text(card->spec, "spec_uuid"), "device_count",
                     (json_int_t)max64(count_of(card->spec) - 1, staying), "devices", card->key));
}

void fti_cm_next(struct fabric_exchange *exchange)
{
    static const struct fti_api api = {.mask = machine_mask,
                                       .machine_id = machine_id,
                                       .path = machine_path,
                                       .read = read_machine,
                                       .check_model = check_model,
                                       .add = add_card,
                                       .remove = remove_card};
    fti_next(exchange, &api);
}
