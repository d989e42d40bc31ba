#include "features/dra/agent/record.h"

#include "features/dra/model/names.h"

char *claim_record_encode(const struct prepared_claim *claim)
{
    json_t *pods = json_array(), *devices = json_array();
    for (size_t i = 0; i < claim->pods.count; i++)
        json_array_append_new(pods, json_string(claim->pods.items[i]));
    for (size_t i = 0; i < claim->n_devices; i++) {
        const struct claimed_device *device = &claim->devices[i];
        json_array_append_new(
            devices, json_pack("{ss ss ss ss si si sb sb}", "request", device->request, "device",
                               device->name, "id", device->id, "card", device->card, "memory",
                               device->memory, "cores", device->cores, "mig", device->is_partition,
                               "adminAccess", device->admin_access));
    }
    AUTO_JSON *object =
        json_pack("{ss ss ss sb so so}", "uid", claim->uid, "namespace", claim->namespace, "name",
                  claim->name, "loan", claim->revocable, "pods", pods, "devices", devices);
    return json_write(object);
}

static int read_name(const json_t *object, const char *key, char **ret, struct error *err)
{
    const char *text = json_text_at(object, key);
    if (!text || !text_is_name(text))
        return error_set(err, "%s: expected a name", key);
    *ret = xstrdup(text);
    return 0;
}

static int read_device(struct claimed_device *device, const json_t *object, struct error *err)
{
    json_int_t memory = json_int_at(object, "memory"), cores = json_int_at(object, "cores");
    if (read_name(object, "device", &device->name, err) < 0 ||
        read_name(object, "id", &device->id, err) < 0 ||
        read_name(object, "card", &device->card, err) < 0)
        return -1;
    if (!json_text_at(object, "request") || memory < 0 || memory > MAX_MEMORY || cores < 0 ||
        cores > 100)
        return error_set(err, "expected its request, memory and cores");
    device->request = xstrdup(json_text_at(object, "request"));
    device->memory = (int32_t)memory;
    device->cores = (int32_t)cores;
    device->is_partition = json_is_true(json_at(object, "mig"));
    device->admin_access = json_is_true(json_at(object, "adminAccess"));
    return 0;
}

static void add_pod(struct prepared_claim *claim, const char *uid)
{
    if (uid && text_is_name(uid))
        strings_add(&claim->pods, uid);
}

static int read_claim(struct prepared_claim *claim, const json_t *object, struct error *err)
{
    if (read_name(object, "uid", &claim->uid, err) < 0 ||
        read_name(object, "namespace", &claim->namespace, err) < 0 ||
        read_name(object, "name", &claim->name, err) < 0)
        return -1;
    claim->revocable = json_is_true(json_at(object, "loan"));
    for_each_json (uid, json_at(object, "pods"))
        add_pod(claim, json_string_value(uid));
    for_each_json (device, json_at(object, "devices"))
        if (read_device(APPEND(claim->devices, claim->n_devices), device, err) < 0)
            return error_wrap(err, "device %zu", claim->n_devices);
    if (!claim->n_devices || claim->n_devices > MAX_DEVICES)
        return error_set(err, "expected 1 to %d devices", MAX_DEVICES);
    return 0;
}

struct prepared_claim *claim_record_decode(const char *text, size_t length, struct error *err)
{
    AUTO_JSON *object = json_read(text, length, NULL, err);
    struct prepared_claim *claim = NEW(prepared_claim);
    if (object && read_claim(claim, object, err) == 0)
        return claim;
    prepared_claim_free(claim);
    return NULL;
}

void claim_read_pods(struct prepared_claim *claim, const json_t *object)
{
    strings_done(&claim->pods);
    for_each_json (consumer, json_at(object, "status", "reservedFor"))
        add_pod(claim, json_text_at(consumer, "uid"));
}

char *claim_api_path(const char *namespace, const char *name)
{
    return xprintf(DRA_API "/namespaces/%s/resourceclaims/%s", namespace, name);
}
