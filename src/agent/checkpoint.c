#include "agent/checkpoint.h"

#include <errno.h>

#include "agent/edits.h"
#include "base/file.h"

static const struct json_shape shape[] = {
    SHAPE("Data", {.key = "PodDeviceEntries", .streamed = true}, KEEP("RegisteredDevices")), {0}};

struct reading {
    struct admission *admission;
    const char *resource;
};

static char *read_stamp(const char *encoded_answer)
{
    AUTO(buf) answer = {0};
    base64_decode(encoded_answer, &answer);
    Dp__Edits *edits = dp__edits__unpack(NULL, answer.length, (const uint8_t *)buf_text(&answer));
    char *stamp = NULL;
    set_string(&stamp, edits ? edits_get_env(edits, GRANT_STAMP) : NULL);
    dp__edits__free_unpacked(edits, NULL);
    return stamp;
}

static void read_entry(void *arg, json_t *entry)
{
    const struct reading *reading = arg;
    const char *uid = json_text_at(entry, "PodUID"), *name = json_text_at(entry, "ContainerName");
    const char *resource = json_text_at(entry, "ResourceName");
    if (!uid || !name || !resource || (reading->resource && !streq(resource, reading->resource)))
        return;
    struct served *served = APPEND(reading->admission->served, reading->admission->n_served);
    served->uid = xstrdup(uid);
    served->container = xstrdup(name);
    served->resource = xstrdup(resource);
    served->stamp = read_stamp(json_text_at(entry, "AllocResp"));
    json_t *by_numa_node = json_at(entry, "DeviceIDs");
    for (void *at = json_object_iter(by_numa_node); at;
         at = json_object_iter_next(by_numa_node, at))
        for_each_json (id, json_object_iter_value(at))
            if (json_is_string(id) && !strings_has(&served->ids, json_string_value(id)))
                strings_add(&served->ids, json_string_value(id));
}

int checkpoint_parse(struct admission *admission, const char *bytes, size_t length,
                     const char *resource, struct error *err)
{
    struct reading reading = {admission, resource};
    struct json_reader *reader = json_reader_new(shape, read_entry, &reading);
    json_reader_allow(reader, JSON_MAX_STORED_VALUES);
    AUTO_JSON *root = NULL;
    if (json_reader_feed(reader, bytes, length, err) == 0)
        root = json_reader_finish(reader, err);
    json_reader_free(reader);
    if (root && !json_at(root, "Data", "PodDeviceEntries"))
        return error_set(err, "no Data.PodDeviceEntries: this kubelet's format is unknown");
    const char *name;
    json_t *ids;
    json_object_foreach (json_at(root, "Data", "RegisteredDevices"), name, ids)
        for_each_json (id,
                       (resource ? streq(name, resource) : !!resource_profile(name)) ? ids : NULL)
            if (json_is_string(id))
                strings_add(&admission->registered, json_string_value(id));
    return root ? 0 : -1;
}

int checkpoint_read(struct admission *admission, const char *folder, const char *resource,
                    struct error *err)
{
    AUTO_FREE char *path = path_join(folder, CHECKPOINT_FILE);
    AUTO(buf) text = {0};
    if (file_read(path, 64 << 20, &text, err) < 0)
        return errno == ENOENT ? 0 : -1;
    if (checkpoint_parse(admission, buf_text(&text), text.length, resource, err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}
