/* FTI's fabric manager: one call adds or removes a card, and returns when that is done. */
#include "features/fabric/client/fti.h"
#include "features/fabric/client/machine_id.h"

static const struct field_mask machine_mask[] = {
    KEEP_IN("data", KEEP_IN("machines", KEEP_IN("resources", KEEP("res_*")))),
    {0},
};

static const char *machine_id(struct fabric_exchange *exchange)
{
    if (*exchange->fti.cluster_uuid)
        return machine_id_by_host(exchange, METAL3_MACHINE);
    return machine_id_by_provider_id(exchange, "fsas-cdi://");
}

char *fti_fm_path(const struct fti_settings *settings, const char *machine_id, const char *rest)
{
    AUTO(buf) id = {0};
    text_add_url_encoded(&id, machine_id);
    return xprintf("/fabric_manager/api/v1/machines/%s%s?tenant_uuid=%s", buf_text(&id), rest,
                   settings->tenant_uuid);
}

static char *machine_path(const struct fti_settings *settings, const char *id)
{
    return fti_fm_path(settings, id, "");
}

static bool read_machine(struct fti_machine *machine, const json_t *reply, UNUSED const char *model)
{
    const json_t *machines = json_at(reply, "data", "machines");
    const json_t *resources = json_at(json_array_get(machines, 0), "resources");
    for_each_json (resource, resources)
        if (streq(fti_text(resource, "res_type"), "gpu"))
            *APPEND(machine->cards, machine->n_cards) =
                (struct fti_card){.key = fti_text(resource, "res_uuid"),
                                  .id = fti_text(resource, "res_uuid"),
                                  .uuid = fti_text(resource, "res_serial_num"),
                                  .model = fti_model_of(json_at(resource, "res_spec", "condition")),
                                  .health = fti_text(resource, "res_op_status"),
                                  .reason = ""};
    return json_array_size(machines) == 1 && (json_is_array(resources) || json_is_null(resources));
}

/* Takes `spec`. */
static void update(struct fabric_exchange *exchange, const struct fti_machine *machine,
                   const char *method, json_t *spec)
{
    AUTO_FREE char *path = fti_fm_path(&exchange->fti, machine->id, "/update");
    json_t *body =
        json_pack("{s{ss s[{ss s[{s[o]}]}]}}", "tenants", "tenant_uuid", exchange->fti.tenant_uuid,
                  "machines", "mach_uuid", machine->id, "resources", "res_specs", spec);
    fabric_exchange_write_once(
        exchange, (struct fabric_call){method, path, .body = body, .mask = machine_mask});
}

static void add_card(struct fabric_exchange *exchange, const struct fti_machine *machine)
{
    update(exchange, machine, "PATCH",
           json_pack("{ss s{s[o]} si}", "res_type", "gpu", "res_spec", "condition",
                     fti_model_condition(exchange->operation->model), "res_num", 1));
}

static void remove_card(struct fabric_exchange *exchange, const struct fti_machine *machine,
                        const struct fti_card *card)
{
    update(exchange, machine, "DELETE",
           json_pack("{ss ss si}", "res_type", "gpu", "res_uuid", card->id, "res_num", 1));
}

void fti_fm_next(struct fabric_exchange *exchange)
{
    static const struct fti_api api = {.mask = machine_mask,
                                       .machine_id = machine_id,
                                       .path = machine_path,
                                       .read = read_machine,
                                       .add = add_card,
                                       .remove = remove_card};
    fti_next(exchange, &api);
}
