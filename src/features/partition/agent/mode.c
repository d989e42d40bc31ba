#include "features/partition/agent/mode.h"

#include <assert.h>

#include "base/file.h"

static char *record_path(const char *state_dir, const char *uuid)
{
    return xprintf("%s/slices/%s", state_dir, uuid);
}

bool mode_record_read(const char *state_dir, const char *uuid, enum partition_mode *ret)
{
    AUTO_FREE char *path = record_path(state_dir, uuid);
    AUTO(buf) text = {0};
    struct error ignored; /* most cards have no record */
    if (file_read(path, 16, &text, &ignored) < 0)
        return false;
    *ret = MODE_NONE;
    mode_from_name(buf_text(&text), ret);
    return true;
}

int mode_record_write(const char *state_dir, const char *uuid, enum partition_mode mode,
                      struct error *err)
{
    assert(mode != MODE_NONE);
    enum partition_mode recorded;
    if (mode_record_read(state_dir, uuid, &recorded) && recorded == mode)
        return 0;
    AUTO_FREE char *path = record_path(state_dir, uuid);
    AUTO_FREE char *folder = path_folder(path);
    if (file_make_folder(folder, 0755, err) < 0)
        return -1;
    return file_replace(path, mode_name(mode), strlen(mode_name(mode)), 0644, err);
}

int mode_record_remove(const char *state_dir, const char *uuid, struct error *err)
{
    AUTO_FREE char *path = record_path(state_dir, uuid);
    return file_remove_tree(path, err);
}
