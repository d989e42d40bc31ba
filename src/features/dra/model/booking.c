#include "features/dra/model/booking.h"

#include <openssl/rand.h>

#include "core/request.h"
#include "features/dra/model/capacity.h"
#include "features/dra/model/names.h"

#define BOOKING_KIND "Booking"
#define HAMI_PREFIX "hami-" /* before "gpu-MINOR", in what HAMi's driver allocated */

const struct field_mask claim_mask[] = {
    KEEP_IN("metadata", KEEP("name"), KEEP("namespace"), KEEP("uid"), KEEP("resourceVersion"),
            KEEP("finalizers"), KEEP("deletionTimestamp")),
    KEEP("spec"),
    KEEP_IN("status", KEEP("allocation"), KEEP("reservedFor")),
    {0},
};

void claim_booking_done(struct claim_booking *booking)
{
    for (size_t i = 0; i < booking->count; i++) {
        free(booking->devices[i].request);
        free(booking->devices[i].name);
        free(booking->devices[i].id);
    }
    free(booking->devices);
    free(booking->node);
    *booking = (struct claim_booking){0};
}

static const json_t *find_own_setting(const json_t *allocated)
{
    for_each_json (config, json_at(allocated, "config")) {
        const json_t *parameters = json_at(config, "opaque", "parameters");
        if (streq(json_text_at(config, "source"), "FromClass") &&
            streq(json_text_at(config, "opaque", "driver"), DRA_DRIVER) &&
            streq(json_text_at(parameters, "apiVersion"), OPAQUE_VERSION) &&
            streq(json_text_at(parameters, "kind"), BOOKING_KIND))
            return parameters;
    }
    return NULL;
}

static int read_own_amounts(struct booked_device *device, const json_t *item, struct error *err)
{
    const char *id = json_text_at(item, "id");
    json_int_t memory = json_int_at(item, "memory"), cores = json_int_at(item, "cores");
    if (!id || !text_is_name(id) || memory < 0 || memory > MAX_MEMORY || cores < 0 || cores > 100)
        return error_set(err, "the setting " BOOKING_KIND " lacks its id, memory or cores");
    device->id = xstrdup(id);
    device->memory = (int32_t)memory;
    device->cores = (int32_t)cores;
    return 0;
}

static int read_asked_amounts(struct booked_device *device, const json_t *claim, struct error *err)
{
    if (device->is_mig)
        return 0;
    const json_t *devices = json_at(claim, "spec", "devices");
    const char *class_name =
        json_text_at(claim_find_request(devices, device->request), "deviceClassName");
    struct share_amounts amounts = {.cores = 100};
    int result = capacity_read_share(capacity_of_request(devices, device->request),
                                     streq(class_name, HAMI_DRIVER), &amounts, err);
    device->memory = amounts.memory;
    device->cores = amounts.cores;
    return result;
}

static int read_result(struct claim_booking *booking, const json_t *result, const json_t *claim,
                       const json_t *own, struct error *err)
{
    const char *node = json_text_at(result, "pool"), *name = json_text_at(result, "device");
    const char *request = json_text_at(result, "request");
    if (!node || !name || !request || !text_is_name(node) || !text_is_name(name))
        return error_set(err, "expected the names of a request, a node and a device");
    if (booking->node && !streq(booking->node, node))
        return error_set(err, "it is on %s, and an earlier one on %s", node, booking->node);
    set_string(&booking->node, node);
    if (text_starts(name, HAMI_PREFIX))
        name += strlen(HAMI_PREFIX);
    struct booked_device *device = APPEND(booking->devices, booking->count);
    *device = (struct booked_device){.request = xstrdup(request),
                                     .name = xstrdup(name),
                                     .is_mig = strstr(name, "-mig-"),
                                     .admin_access = json_is_true(json_at(result, "adminAccess"))};
    if (!own)
        return read_asked_amounts(device, claim, err);
    return read_own_amounts(device, json_array_get(json_at(own, "devices"), booking->count - 1),
                            err);
}

int claim_booking_read(struct claim_booking *booking, const json_t *claim, struct error *err)
{
    const json_t *allocated = json_at(claim, "status", "allocation", "devices");
    const json_t *own = find_own_setting(allocated);
    booking->is_by_kerf = own;
    booking->is_loan = json_is_true(json_at(own, "loan"));
    int status = 0;
    size_t place = 0;
    for_each_json (result, json_at(allocated, "results")) {
        place++;
        const char *driver = json_text_at(result, "driver");
        if ((streq(driver, DRA_DRIVER) || streq(driver, HAMI_DRIVER)) &&
            booking->count < MAX_DEVICES && read_result(booking, result, claim, own, err) < 0)
            status = error_wrap(err, "allocated device %zu", place);
    }
    return status;
}

static json_t *random_uuid(void)
{
    struct {
        uint32_t first, last;
        uint16_t middle[4];
    } bits = {0};
    RAND_bytes((unsigned char *)&bits, sizeof bits);
    return json_sprintf("%08x-%04x-4%03x-%04x-%04x%08x", bits.first, bits.middle[0],
                        bits.middle[1] & 0xfffU, (bits.middle[2] & 0x3fffU) | 0x8000U,
                        bits.middle[3], bits.last);
}

/* `shareID` and `consumedCapacity` are for other readers, where the API server keeps them. */
static json_t *write_result(const struct claim_booking *booking, const struct booked_device *device)
{
    json_t *result = json_pack("{ss ss ss ss}", "request", device->request, "driver", DRA_DRIVER,
                               "pool", booking->node, "device", device->name);
    if (device->tolerations)
        json_object_set(result, "tolerations", (json_t *)device->tolerations);
    if (device->admin_access) {
        json_object_set_new(result, "adminAccess", json_true());
    } else if (!device->is_mig) {
        json_object_set_new(result, "shareID", random_uuid());
        json_object_set_new(result, "consumedCapacity",
                            json_pack("{so so}", "memory", json_sprintf("%dMi", device->memory),
                                      "cores",
                                      json_sprintf("%d", booking->is_loan ? 0 : device->cores)));
    }
    return result;
}

/* The setting's keys are sorted, so that no later patch of the status seems to change it. */
json_t *claim_booking_write(const struct claim_booking *booking)
{
    json_t *results = json_array(), *devices = json_array();
    for (size_t i = 0; i < booking->count; i++) {
        const struct booked_device *device = &booking->devices[i];
        json_array_append_new(results, write_result(booking, device));
        json_array_append_new(devices, json_pack("{si ss si}", "cores", device->cores, "id",
                                                 device->id, "memory", device->memory));
    }
    json_t *own = json_pack("{ss so ss}", "apiVersion", OPAQUE_VERSION, "devices", devices, "kind",
                            BOOKING_KIND);
    if (booking->is_loan)
        json_object_set_new(own, "loan", json_true());
    json_t *config = json_pack("[{ss s{ss so}}]", "source", "FromClass", "opaque", "driver",
                               DRA_DRIVER, "parameters", own);
    json_t *on_node = json_pack("{s[{s[{ss ss s[s]}]}]}", "nodeSelectorTerms", "matchFields", "key",
                                "metadata.name", "operator", "In", "values", booking->node);
    return json_pack("{s{so so} so}", "devices", "results", results, "config", config,
                     "nodeSelector", on_node);
}
