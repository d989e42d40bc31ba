#include "agent/store.h"

#include <openssl/sha.h>
#include <sys/stat.h>
#include <time.h>

#include "base/file.h"
#include "base/log.h"

/* A folder is made before the watch need have shown its pod. This outlasts a dead watch. */
enum { GRACE_SECONDS = 300 };

static int read_limiter(struct buf *out, struct error *err)
{
    static const char *const places[] = {"libkerf-limit.so", "../lib/kerf/libkerf-limit.so"};
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *folder = path_folder(program ? program : "/usr/bin/kerf");
    for (size_t i = 0; i < LENGTH(places); i++) {
        AUTO_FREE char *path = path_join(folder, places[i]);
        if (file_exists(path))
            return file_read(path, 64 << 20, out, err);
    }
    return error_set(err, "there is no %s in %s or %s/../lib/kerf", places[0], folder, folder);
}

static int put_once(const char *path, const char *bytes, size_t length, mode_t mode,
                    struct error *err)
{
    return file_exists(path) ? 0 : file_replace(path, bytes, length, mode, err);
}

char *store_preload_path(const char *state_dir)
{
    return path_join(state_dir, "lib/ld.so.preload");
}

char *store_install(const char *state_dir, struct error *err)
{
    static const char preload_text[] = GUEST_LIMITER "\n";
    AUTO(buf) library = {0};
    AUTO(buf) path = {0};
    AUTO_FREE char *folder = path_join(state_dir, "lib");
    AUTO_FREE char *containers = path_join(state_dir, "containers");
    AUTO_FREE char *preload = store_preload_path(state_dir);
    if (read_limiter(&library, err) < 0)
        return NULL;
    unsigned char hash[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)buf_text(&library), library.length, hash);
    buf_printf(&path, "%s/libkerf-limit-", folder);
    for (size_t i = 0; i < 8; i++)
        buf_printf(&path, "%02x", hash[i]);
    buf_printf(&path, ".so");
    /* Usage files are writable by anyone, so the host's users are kept out of `containers`. */
    if (file_make_folder(folder, 0755, err) < 0 || file_make_folder(containers, 0700, err) < 0 ||
        put_once(path.data, library.data, library.length, 0755, err) < 0 ||
        put_once(preload, preload_text, strlen(preload_text), 0644, err) < 0)
        return NULL;
    return buf_take(&path);
}

char *store_container_folder(const char *state_dir, const char *uid, const char *container)
{
    AUTO_FREE char *name = xprintf("containers/%s_%s", uid, container);
    return path_join(state_dir, name);
}

int store_put_container(const char *folder, const char *limits, struct error *err)
{
    AUTO_FREE char *grant = path_join(folder, "grant"), *usage = path_join(folder, "usage");
    AUTO_FREE char *limits_path = path_join(grant, "limits");
    if (file_make_folder(grant, 0755, err) < 0 || put_once(usage, "", 0, 0666, err) < 0)
        return -1;
    return file_replace(limits_path, limits, strlen(limits), 0644, err);
}

void store_tidy(const char *state_dir, bool (*is_alive)(void *arg, const char *uid), void *arg)
{
    AUTO_FREE char *parent = path_join(state_dir, "containers");
    AUTO(strings) names = {0};
    file_list(parent, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *uid = xstrndup(names.items[i], strcspn(names.items[i], "_"));
        AUTO_FREE char *folder = path_join(parent, names.items[i]);
        struct stat status;
        struct error err;
        if (!is_alive(arg, uid) && lstat(folder, &status) == 0 &&
            time(NULL) - status.st_mtime > GRACE_SECONDS && file_remove_tree(folder, &err) < 0)
            log_warn("cannot tidy up: %s", err.text);
    }
}
