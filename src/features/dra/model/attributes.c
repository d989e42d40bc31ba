#include "features/dra/model/attributes.h"

#include <ctype.h>
#include <inttypes.h>

#include "features/dra/model/names.h"
#include "vendor/nvidia/public/geometry.h"

enum { ALL_CORES = 100 };

static const struct cel_value unknown = {.type = CEL_UNKNOWN}, absent = {.type = CEL_ABSENT};

static struct cel_value text_value(enum cel_type type, const char *text)
{
    if (!text)
        return absent;
    return (struct cel_value){.type = type, .text = text};
}

static struct cel_value number_value(enum cel_type type, int64_t number)
{
    if (number < 0)
        return absent;
    return (struct cel_value){.type = type, .number = number};
}

static bool is_present(const struct dra_device *device)
{
    return device->shared && !device->is_expected;
}

static struct cel_value read_type(const struct dra_device *device)
{
    return text_value(CEL_STRING, device->is_mig ? "mig" : "gpu");
}

static struct cel_value read_hami_type(UNUSED const struct dra_device *device)
{
    return text_value(CEL_STRING, "hami-gpu");
}

static struct cel_value read_uuid(const struct dra_device *device)
{
    if (device->mig_uuid)
        return text_value(CEL_STRING, device->mig_uuid);
    if (!is_present(device))
        return unknown;
    return text_value(CEL_STRING, device->shared->uuid);
}

/* HAMi's annotation puts the maker before a name that lacks it. */
static struct cel_value read_product(const struct dra_device *device)
{
    if (device->model)
        return text_value(CEL_STRING, device->model->product);
    if (!device->shared)
        return unknown;
    const char *type = device->shared->type;
    if (text_starts(type, "NVIDIA-"))
        type += strlen("NVIDIA-");
    return text_value(CEL_STRING, type);
}

static struct cel_value read_index(const struct dra_device *device)
{
    if (!is_present(device))
        return unknown;
    return number_value(CEL_INT, device->shared->index);
}

static struct cel_value read_minor(const struct dra_device *device)
{
    if (!device->card)
        return read_index(device);
    return number_value(CEL_INT, device->card->minor);
}

static struct cel_value read_numa(const struct dra_device *device)
{
    if (device->card)
        return number_value(CEL_INT, device->card->numa);
    if (!is_present(device))
        return unknown;
    return number_value(CEL_INT, device->shared->numa);
}

/* As with NVIDIA's driver, a card's memory includes what the driver keeps. */
static struct cel_value read_memory(const struct dra_device *device)
{
    if (device->profile)
        return number_value(CEL_QUANTITY, (int64_t)device->profile->memory * (1 << 20));
    if (!device->shared)
        return unknown;
    return number_value(CEL_QUANTITY, ((int64_t)device->shared->memory + device->shared->reserved)
                                          << 20);
}

static struct cel_value read_cores(UNUSED const struct dra_device *device)
{
    return number_value(CEL_QUANTITY, ALL_CORES);
}

enum {
    OF_CARDS = 1,
    OF_MIG = 2,
    OF_BOTH = OF_CARDS | OF_MIG,
    IN_NVIDIAS = 4, /* domain */
    IN_HAMIS = 8,
    IN_STANDARD = 16,
    IN_EITHER = IN_NVIDIAS | IN_HAMIS,
    IS_IDENTITY = 32, /* cards of one model differ in it */
    IS_CAPACITY = 64,
};

/* A value is computed by `read`, or else is a member of one of the device's facts. */
static const struct attribute {
    const char *name;
    int flags;
    enum cel_type type;
    struct cel_value (*read)(const struct dra_device *device);
    size_t facts, member;
} attributes[] = {
#define MEMBER(pointer, tag, field) \
    .facts = offsetof(struct dra_device, pointer), .member = offsetof(struct tag, field)
#define OF_MODEL(kind, field) OF_BOTH | IN_EITHER, kind, MEMBER(model, dra_model, field)
#define OF_PROFILE(field) \
    OF_MIG | IN_NVIDIAS | IS_CAPACITY, CEL_QUANTITY, MEMBER(profile, dra_profile, field)
    {"type", OF_BOTH | IN_NVIDIAS, .read = read_type},
    {"type", OF_CARDS | IN_HAMIS, .read = read_hami_type},
    {"productName", OF_BOTH | IN_EITHER, .read = read_product},
    {"brand", OF_MODEL(CEL_STRING, brand)},
    {"architecture", OF_MODEL(CEL_STRING, architecture)},
    {"addressingMode", OF_MODEL(CEL_STRING, addressing_mode)},
    {"cudaComputeCapability", OF_MODEL(CEL_VERSION, capability)},
    {"driverVersion", OF_MODEL(CEL_VERSION, driver_version)},
    {"cudaDriverVersion", OF_MODEL(CEL_VERSION, cuda_version)},
    {"profile", OF_MIG | IN_NVIDIAS, CEL_STRING, MEMBER(profile, dra_profile, title)},
    {"uuid", OF_BOTH | IN_EITHER | IS_IDENTITY, .read = read_uuid},
    {"parentUUID", OF_MIG | IN_NVIDIAS | IS_IDENTITY, CEL_STRING, MEMBER(card, dra_card, uuid)},
    /* NVIDIA's driver no longer publishes it, but its examples still select on it. */
    {"index", OF_CARDS | IN_NVIDIAS | IS_IDENTITY, .read = read_index},
    {"minor", OF_CARDS | IN_HAMIS | IS_IDENTITY, .read = read_minor},
    {"pcieBusID", OF_CARDS | IN_HAMIS | IS_IDENTITY, CEL_STRING, MEMBER(card, dra_card, bus_id)},
    {"pciBusID", OF_BOTH | IN_STANDARD | IS_IDENTITY, CEL_STRING, MEMBER(card, dra_card, bus_id)},
    {"pcieRoot", OF_BOTH | IN_STANDARD | IS_IDENTITY, CEL_STRING,
     MEMBER(card, dra_card, pcie_root)},
    {"numaNode", OF_BOTH | IN_STANDARD | IS_IDENTITY, .read = read_numa},
    {"memory", OF_BOTH | IN_EITHER | IS_CAPACITY, .read = read_memory},
    {"cores", OF_CARDS | IN_EITHER | IS_CAPACITY, .read = read_cores},
    {"multiprocessors", OF_PROFILE(multiprocessors)},
    {"copyEngines", OF_PROFILE(copy_engines)},
    {"decoders", OF_PROFILE(decoders)},
    {"encoders", OF_PROFILE(encoders)},
    {"jpegEngines", OF_PROFILE(jpeg_engines)},
    {"ofaEngines", OF_PROFILE(ofa_engines)},
};

static struct cel_value value_of(const struct attribute *row, const struct dra_device *device)
{
    if (!(row->flags & (device->is_mig ? OF_MIG : OF_CARDS)))
        return absent;
    if ((row->flags & IS_IDENTITY) && device->reads_identity)
        *device->reads_identity = true;
    if (row->read)
        return row->read(device);
    const char *facts;
    memcpy(&facts, (const char *)device + row->facts, sizeof facts);
    if (!facts)
        return unknown;
    const void *member = facts + row->member;
    if (row->type == CEL_QUANTITY)
        return number_value(row->type, *(const int32_t *)member);
    return text_value(row->type, *(char *const *)member);
}

static struct cel_value look_up(const struct dra_device *device, const char *domain,
                                const char *name, int capacity)
{
    int in_domain = 0;
    if (streq(domain, DRA_DRIVER))
        in_domain = IN_NVIDIAS;
    else if (streq(domain, HAMI_DRIVER) && !device->is_mig)
        in_domain = IN_HAMIS;
    else if (streq(domain, STANDARD_DOMAIN))
        in_domain = IN_STANDARD;
    for (const struct attribute *row = attributes; row < attributes + LENGTH(attributes); row++)
        if ((row->flags & in_domain) && (row->flags & IS_CAPACITY) == capacity &&
            streq(row->name, name))
            return value_of(row, device);
    return absent;
}

static struct cel_value find_attribute(const void *device, const char *domain, const char *name)
{
    return look_up(device, domain, name, 0);
}

static struct cel_value find_capacity(const void *device, const char *domain, const char *name)
{
    return look_up(device, domain, name, IS_CAPACITY);
}

struct cel_device dra_device_for_cel(const struct dra_device *device)
{
    return (struct cel_device){device->as_hami ? HAMI_DRIVER : DRA_DRIVER, find_attribute,
                               find_capacity, device};
}

static json_t *value_json(const char *name, struct cel_value value)
{
    switch (value.type) {
    case CEL_INT:
        return json_pack("{sI}", "int", (json_int_t)value.number);
    case CEL_STRING:
        return json_pack("{ss}", "string", value.text);
    case CEL_VERSION:
        return json_pack("{ss}", "version", value.text);
    case CEL_QUANTITY:
        if (streq(name, "memory"))
            return json_pack("{so}", "value", json_sprintf("%" PRId64 "Mi", value.number >> 20));
        return json_pack("{so}", "value", json_sprintf("%" PRId64, value.number));
    default:
        return NULL;
    }
}

json_t *dra_device_json(const struct dra_device *device)
{
    AUTO_FREE char *name = dra_device_name(device);
    json_t *object = json_pack("{ss s{} s{}}", "name", name, "attributes", "capacity");
    for (const struct attribute *row = attributes; row < attributes + LENGTH(attributes); row++) {
        if (!(row->flags & (IN_NVIDIAS | IN_STANDARD)))
            continue;
        AUTO_FREE char *key =
            xprintf("%s%s", row->flags & IN_STANDARD ? STANDARD_DOMAIN "/" : "", row->name);
        json_t *value = value_json(row->name, value_of(row, device));
        if (value)
            json_object_set_new(
                json_at(object, row->flags & IS_CAPACITY ? "capacity" : "attributes"), key, value);
    }
    return object;
}

struct dra_device dra_device_of_card(const struct dra_facts *facts, const struct device *shared)
{
    struct dra_device device = {.card = dra_facts_card(facts, shared->uuid), .shared = shared};
    if (device.card)
        device.model = &facts->models[device.card->model];
    device.is_expected = facts && !device.card;
    return device;
}

bool dra_device_of_partition(const struct dra_facts *facts, const char *id, struct dra_device *ret)
{
    const char *dash = strrchr(id, '-');
    int64_t start;
    if (!facts || !dash || !text_to_int(dash + 1, 0, MAX_POSITIONS - 1, &start))
        return false;
    for (const struct dra_card *card = facts->cards; card && card < facts->cards + facts->n_cards;
         card++) {
        size_t length = strlen(card->uuid);
        if (!text_starts(id, card->uuid) || id[length] != '-' || id + length >= dash)
            continue;
        AUTO_FREE char *name = xstrndup(id + length + 1, (size_t)(dash - id) - length - 1);
        const struct dra_model *model = &facts->models[card->model];
        *ret = (struct dra_device){.is_mig = true,
                                   .model = model,
                                   .card = card,
                                   .profile = dra_model_profile(model, name),
                                   .start = (int32_t)start};
        if (ret->profile)
            return true;
    }
    return false;
}

char *dra_device_name(const struct dra_device *device)
{
    struct buf name = {0};
    buf_printf(&name, "gpu-%" PRId64, read_minor(device).number);
    if (!device->is_mig)
        return buf_take(&name);
    buf_printf(&name, "-mig-");
    for (const char *at = text_or(device->profile->title, device->profile->name); *at; at++)
        if (*at != '.')
            buf_printf(&name, "%c", isalnum((unsigned char)*at) ? tolower(*at) : '-');
    buf_printf(&name, "-%d-%d", device->profile->id, device->start);
    return buf_take(&name);
}

static bool has_name(const struct dra_device *device, const char *name)
{
    AUTO_FREE char *own = dra_device_name(device);
    return streq(own, name);
}

char *dra_device_id(const struct dra_facts *facts, const char *name)
{
    int64_t start = 0;
    if (strrchr(name, '-'))
        text_to_int(strrchr(name, '-') + 1, 0, MAX_POSITIONS - 1, &start);
    for (size_t c = 0; facts && c < facts->n_cards; c++) {
        struct dra_device device = {.card = &facts->cards[c], .start = (int32_t)start};
        if (has_name(&device, name))
            return xstrdup(device.card->uuid);
        const struct dra_model *model = &facts->models[device.card->model];
        device.is_mig = true;
        for (size_t p = 0; p < model->n_profiles; p++) {
            device.profile = &model->profiles[p];
            if (has_name(&device, name))
                return xprintf("%s-%s-%d", device.card->uuid, device.profile->name, device.start);
        }
    }
    return NULL;
}
