#include "features/dra/agent/claim_files.h"

#include <errno.h>
#include <stdio.h>

#include "base/file.h"
#include "base/log.h"
#include "features/dra/agent/node_devices.h"
#include "features/dra/agent/record.h"
#include "vendor/nvidia/public/cdi.h"
#include "vendor/nvidia/public/claims.h"

#define SPEC_FILE "kerf-claims.json"

enum { MAX_RECORD_BYTES = 1 << 20 };

static char *record_path(const struct dra_driver *driver, const char *uid)
{
    return xprintf("%s/%s.json", driver->records, uid);
}

static int load_record(struct dra_driver *driver, const char *path, struct error *err)
{
    AUTO(buf) text = {0};
    if (file_read(path, MAX_RECORD_BYTES, &text, err) < 0)
        return -1;
    struct prepared_claim *claim = claim_record_decode(buf_text(&text), text.length, err);
    if (!claim)
        return error_wrap(err, "%s", path);
    AUTO_FREE char *own_path = record_path(driver, claim->uid);
    if (!streq(own_path, path)) {
        prepared_claim_free(claim);
        return error_set(err, "%s: its name is not its claim's UID", path);
    }
    prepared_claims_put(driver->agent, claim);
    return 0;
}

void claim_files_load(struct dra_driver *driver)
{
    AUTO(strings) names = {0};
    file_list(driver->records, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(driver->records, names.items[i]);
        struct error err;
        if (load_record(driver, path, &err) < 0)
            log_warn("passing over the record of a claim: %s", err.text);
    }
}

/* file_replace() would wait for the disk, on the loop. */
static int replace_quickly(const char *folder, const char *path, const char *text,
                           struct error *err)
{
    AUTO_FREE char *temporary = path_join(folder, ".new");
    FILE *file = fopen(temporary, "we");
    if (!file)
        return error_set(err, "%s: %s", temporary, strerror(errno));
    bool is_written = fputs(text, file) >= 0;
    if (fclose(file) != 0 || !is_written || rename(temporary, path) < 0)
        return error_set(err, "%s: %s", path, strerror(errno));
    return 0;
}

int claim_files_write_record(const struct dra_driver *driver, const struct prepared_claim *claim,
                             struct error *err)
{
    AUTO_FREE char *path = record_path(driver, claim->uid), *text = claim_record_encode(claim);
    AUTO(buf) old = {0};
    if (file_read(path, MAX_RECORD_BYTES, &old, err) == 0 && streq(buf_text(&old), text))
        return 0;
    if (file_make_folder(driver->records, 0700, err) < 0)
        return -1;
    return replace_quickly(driver->records, path, text, err);
}

int claim_files_write_spec(const struct dra_driver *driver, struct error *err)
{
    const struct agent *agent = driver->agent;
    if (!node_devices_are_known(agent) || !cdi_generation(agent))
        return 0;
    AUTO_JSON *devices = json_array();
    for_each_claimed_device (device, agent) {
        json_t *edits = nvidia_describe_claimed(agent, device);
        if (edits)
            json_array_append_new(
                devices, json_pack("{ss so}", "name", device->key, "containerEdits", edits));
    }
    return cdi_write(agent, SPEC_FILE, CLAIM_CDI_KIND, devices, err);
}

int claim_files_forget(struct dra_driver *driver, const char *uid, struct error *err)
{
    AUTO_FREE char *path = record_path(driver, uid);
    if (file_remove_tree(path, err) < 0)
        return -1;
    prepared_claims_remove(driver->agent, uid);
    struct error ignored; /* a device too many harms nobody, and the next pass tries again */
    claim_files_write_spec(driver, &ignored);
    return 0;
}
