#include "agent/cdi.h"

#include <fnmatch.h>

#include "base/file.h"
#include "base/log.h"

#define OWN_KIND "k8s.device-plugin.nvidia.com/gpu"
#define OWN_FILE "kerf-gpu.json"
#define OPERATOR_FILE "management.nvidia.com-gpu.yaml"

#if defined(__aarch64__)
#define MULTIARCH "aarch64-linux-gnu"
#else
#define MULTIARCH "x86_64-linux-gnu"
#endif

char *card_device_node(int minor)
{
    return xprintf("/dev/nvidia%d", minor);
}

/* A driver in a container, as the GPU Operator runs it, has its device nodes under its own root. */
static bool is_under_driver(const struct agent_options *options, const char *path)
{
    AUTO_FREE char *seen = path_join(options->driver_mount, path);
    return file_exists(seen);
}

char *device_node_on_host(const struct agent_options *options, const char *path)
{
    return path_join(is_under_driver(options, path) ? options->driver_root : "/", path);
}

void list_control_nodes(const struct agent_options *options, struct strings *out)
{
    static const char *const nodes[] = {"/dev/nvidiactl", "/dev/nvidia-uvm",
                                        "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"};
    for (size_t i = 0; i < LENGTH(nodes); i++) {
        AUTO_FREE char *on_host = path_join(options->host_root, nodes[i]);
        if (is_under_driver(options, nodes[i]) || file_exists(on_host))
            strings_add(out, nodes[i]);
    }
}

json_t *cdi_node(const struct agent_options *options, const char *path)
{
    AUTO_FREE char *host_path = device_node_on_host(options, path);
    return json_pack("{ss ss}", "path", path, "hostPath", host_path);
}

/* `seen` is a file under the driver's mount. A link that leads out of the driver is left out. */
static void add_mount(json_t *mounts, const struct agent_options *options, const char *seen,
                      const char *folder)
{
    AUTO_FREE char *root = realpath(options->driver_mount, NULL), *real = realpath(seen, NULL);
    if (!root || !real || !text_starts(real, root))
        return;
    AUTO_FREE char *host_path = path_join(options->driver_root, real + strlen(root));
    AUTO_FREE char *path = path_join(folder, strrchr(seen, '/'));
    json_array_append_new(mounts,
                          json_pack("{ss ss s[ssss]}", "hostPath", host_path, "containerPath", path,
                                    "options", "ro", "nosuid", "nodev", "bind"));
}

/*
 * Each library is mounted under each of its names in the folders that Debian's and Red Hat's
 * loaders search anyway. So the spec needs no hook, and the host none of NVIDIA's container tools.
 */
static json_t *describe_files(const struct agent_options *options)
{
    static const char *const libraries[] = {"libcuda.so*", "libcudadebugger.so*", "libnvcuvid.so*",
                                            "libnvoptix.so*", "libnvidia-*.so*"};
    static const char *const programs[] = {"usr/bin/nvidia-smi", "bin/nvidia-smi"};
    json_t *mounts = json_array();
    AUTO_FREE char *folder = driver_library_folder(options->driver_mount);
    AUTO(strings) names = {0};
    if (folder)
        file_list(folder, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        for (size_t l = 0; l < LENGTH(libraries); l++) {
            if (fnmatch(libraries[l], names.items[i], 0) ||
                text_starts(names.items[i], "libnvidia-container"))
                continue;
            add_mount(mounts, options, path, "/usr/lib/" MULTIARCH);
            add_mount(mounts, options, path, "/usr/lib64");
        }
    }
    for (size_t i = 0, before = json_array_size(mounts); i < LENGTH(programs); i++) {
        AUTO_FREE char *path = path_join(options->driver_mount, programs[i]);
        if (json_array_size(mounts) == before)
            add_mount(mounts, options, path, "/usr/bin");
    }
    return mounts;
}

int cdi_write(const struct agent_options *options, const char *file, const char *kind,
              json_t *devices, struct error *err)
{
    json_t *nodes = json_array();
    AUTO(strings) control = {0};
    list_control_nodes(options, &control);
    for (size_t i = 0; i < control.count; i++)
        json_array_append_new(nodes, cdi_node(options, control.items[i]));
    /* "void" keeps NVIDIA's runtime, if it is there too, from acting on the image's own value. */
    AUTO_JSON *spec =
        json_pack("{ss ss sO s{s[s] so so}}", "cdiVersion", "0.5.0", "kind", kind, "devices",
                  devices, "containerEdits", "env", "NVIDIA_VISIBLE_DEVICES=void", "deviceNodes",
                  nodes, "mounts", describe_files(options));
    AUTO_FREE char *text = json_write(spec), *path = path_join(options->cdi_dir, file);
    AUTO(buf) old = {0};
    if (!json_array_size(devices)) /* which is not a valid spec */
        return file_remove_tree(path, err);
    if (file_read(path, YAML_MAX_BYTES, &old, err) == 0 && streq(old.data, text))
        return 0;
    log_info("writing the CDI spec %s", path);
    if (file_make_folder(options->cdi_dir, 0755, err) < 0)
        return -1;
    return file_replace(path, text, strlen(text), 0644, err);
}

static int write_own(const struct agent *agent, struct error *err)
{
    AUTO_JSON *devices = json_array();
    for (size_t i = 0; i < agent->cards.count; i++) {
        const struct card *card = &agent->cards.items[i];
        AUTO_FREE char *path = card_device_node(agent->gpus.items[card->index].facts.minor);
        AUTO_JSON *edits = json_pack("{s[o]}", "deviceNodes", cdi_node(&agent->options, path));
        json_array_append_new(devices,
                              json_pack("{ss sO}", "name", card->uuid, "containerEdits", edits));
        json_array_append_new(devices, json_pack("{so sO}", "name", json_sprintf("%d", card->index),
                                                 "containerEdits", edits));
    }
    return cdi_write(&agent->options, OWN_FILE, OWN_KIND, devices, err);
}

/* The kind of the spec at `path`, if it is one of NVIDIA's and has all the devices. */
static char *kind_if_usable(const char *path, const struct strings *names)
{
    AUTO(yaml) yaml = {0};
    struct error ignored;
    if (!(text_ends(path, ".json") || text_ends(path, ".yaml")) ||
        yaml_load(&yaml, path, &ignored) < 0)
        return NULL;
    const char *kind = yaml_text(yaml_get(&yaml, yaml_root(&yaml), "kind"));
    const yaml_node_t *devices = yaml_get(&yaml, yaml_root(&yaml), "devices");
    if (!streq(kind, OWN_KIND) && !streq(kind, "nvidia.com/gpu"))
        return NULL;
    for (size_t n = 0; n < names->count; n++) {
        bool found = false;
        for (size_t d = 0; d < yaml_count(devices) && !found; d++)
            found = streq(yaml_text(yaml_get(&yaml, yaml_item(&yaml, devices, d), "name")),
                          names->items[n]);
        if (!found)
            return NULL;
    }
    return xstrdup(kind);
}

static char *find_others(const char *folder, const struct strings *names)
{
    AUTO(strings) files = {0};
    char *kind = NULL;
    file_list(folder, &files);
    for (size_t i = 0; i < files.count && !kind; i++) {
        AUTO_FREE char *path = path_join(folder, files.items[i]);
        kind = streq(files.items[i], OWN_FILE) ? NULL : kind_if_usable(path, names);
    }
    return kind;
}

char *cdi_provide(const struct agent *agent, const struct strings *names, struct error *err)
{
    AUTO_FREE char *own = path_join(agent->options.cdi_dir, OWN_FILE);
    AUTO_FREE char *kind = find_others(agent->options.cdi_dir, names);
    if (!kind)
        kind = find_others(agent->options.cdi_static_dir, names);
    if (!kind)
        return write_own(agent, err) < 0 ? NULL : xstrdup(OWN_KIND);
    /* Two specs that name the same device void each other. */
    if (streq(kind, OWN_KIND) && file_remove_tree(own, err) < 0)
        return NULL;
    return MOVE(kind);
}

void cdi_refresh(const struct agent *agent)
{
    const struct settings *settings = &agent->settings;
    if (!agent->cards.count || !uses_cdi(agent))
        return;
    AUTO(strings) names = {0};
    for (size_t i = 0; i < agent->cards.count; i++) {
        AUTO_FREE char *name = card_name(&agent->cards.items[i], settings);
        strings_add(&names, name);
    }
    struct error err;
    AUTO_FREE char *kind = cdi_provide(agent, &names, &err);
    if (!kind)
        log_warn("there is no CDI spec for the cards: %s", err.text);
}

void cdi_follow_operator(struct agent *agent)
{
    AUTO_FREE char *spec = path_join(agent->options.cdi_dir, OPERATOR_FILE);
    bool has_cdi = agent->settings.follow_operator_cdi && file_exists(spec);
    if (has_cdi == agent->operator_has_cdi)
        return;
    log_info("the GPU Operator has CDI %s",
             has_cdi ? "on, so devices are named by CDI too" : "off");
    agent->operator_has_cdi = has_cdi;
    cdi_refresh(agent);
}

bool uses_strategy(const struct agent *agent, const char *strategy)
{
    const struct strings *set = &agent->settings.list_strategies;
    return strings_has(set, strategy) || (agent->operator_has_cdi && streq(strategy, "cdi-cri") &&
                                          !strings_has(set, "cdi-annotations"));
}

bool uses_cdi(const struct agent *agent)
{
    return uses_strategy(agent, "cdi-annotations") || uses_strategy(agent, "cdi-cri");
}

char *card_name(const struct card *card, const struct settings *settings)
{
    return streq(settings->id_strategy, "index") ? xprintf("%d", card->index) : xstrdup(card->uuid);
}
