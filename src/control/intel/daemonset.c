#include "control/intel/daemonset.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/hash.h"
#include "control/intel/keep.h"

#define KUBELET_DIR "/var/lib/kubelet"
#define HOST_ROOT "/host"

/* kerf's plugin sees /sys in parts, since a mount of it all brings the cgroups along, writable. */
static const struct intel_volume own_volumes[] = {
    {.name = "host-dev", "/dev"},
    {.name = "host-class", "/sys/class"},
    {.name = "host-bus", "/sys/bus"},
    {.name = "host-numbers", "/sys/dev"},
    {.name = "host-devices", "/sys/devices"},
    {0},
};
static const struct intel_volume sockets[] = {
    {.name = "kubeletsockets", KUBELET_DIR "/device-plugins", .writable = true}, {0}};

struct draft {
    const struct intel_setup *setup;
    const struct surroundings *around;
    const json_t *spec;
    json_t *pod; /* its spec */
};

static void append(json_t *object, const char *list, json_t *item)
{
    if (!json_at(object, list))
        json_object_set_new(object, list, json_array());
    json_array_append_new(json_at(object, list), item);
}

/* Takes `source`, the volume without its name. */
static void add_volume(const struct draft *draft, json_t *container, const char *name,
                       const char *at, bool writable, json_t *source)
{
    json_object_set_new(source, "name", json_string(name));
    append(draft->pod, "volumes", source);
    append(container, "volumeMounts",
           json_pack("{ss ss so*}", "name", name, "mountPath", at, "readOnly",
                     writable ? NULL : json_true()));
}

static void add_host_paths(const struct draft *draft, json_t *container,
                           const struct intel_volume *volume, const char *under)
{
    for (; volume && volume->name; volume++) {
        if (volume->flag && !intel_switch(draft->setup, volume->flag))
            continue;
        bool of_kubelet = text_starts(volume->path, KUBELET_DIR);
        AUTO_FREE char *path =
            of_kubelet ? path_join(draft->around->kubelet_dir, volume->path + strlen(KUBELET_DIR))
                       : xstrdup(volume->path);
        AUTO_FREE char *at = path_join(of_kubelet ? "" : under, volume->path);
        add_volume(draft, container, volume->name, at, volume->writable,
                   json_pack("{s{ss ss*}}", "hostPath", "path", path, "type", volume->type));
    }
}

static void add_field_variable(json_t *container, const char *name, const char *field)
{
    append(container, "env",
           json_pack("{ss s{s{ss}}}", "name", name, "valueFrom", "fieldRef", "fieldPath", field));
}

static json_t *new_container(const char *name, const char *image, bool privileged,
                             const char *selinux_type)
{
    json_t *security =
        json_pack("{sb sb}", "readOnlyRootFilesystem", true,
                  privileged ? "privileged" : "allowPrivilegeEscalation", privileged);
    if (selinux_type)
        json_object_set_new(security, "seLinuxOptions", json_pack("{ss}", "type", selinux_type));
    return json_pack("{ss ss ss so}", "name", name, "image", image, "imagePullPolicy",
                     "IfNotPresent", "securityContext", security);
}

static void add_args(const struct draft *draft, json_t *container)
{
    const struct intel_kind *kind = draft->setup->kind;
    append(container, "args", json_string("-v"));
    append(container, "args", json_sprintf("%lld", json_int_at(draft->spec, "logLevel")));
    for (const struct intel_option *option = kind->options; is_option(option); option++) {
        const char *value = draft->setup->values[option - kind->options];
        if (value)
            append(container, "args", json_sprintf("-%s", option->flag));
        if (value && option->type != OPTION_SWITCH)
            append(container, "args", json_string(value));
    }
}

static json_t *intels_container(const struct draft *draft, const char *name)
{
    const struct intel_kind *kind = draft->setup->kind;
    json_t *container = new_container(name, spec_text(draft->spec, "image"), false,
                                      kind->unconfined ? NULL : "container_device_plugin_t");
    add_args(draft, container);
    if (kind->logs_to_tmp)
        json_object_set_new(container, "terminationMessagePath",
                            json_string("/tmp/termination-log"));
    if (!kind->lacks_node_name)
        add_field_variable(container, "NODE_NAME", "spec.nodeName");
    if (kind->has_host_ip)
        add_field_variable(container, "HOST_IP", "status.hostIP");
    add_host_paths(draft, container, kind->volumes, "");
    return container;
}

static json_t *own_container(const struct draft *draft, const char *name)
{
    const struct intel_kind *kind = draft->setup->kind;
    json_t *container =
        new_container(name, draft->around->image, false, "container_device_plugin_t");
    json_object_update_new(container,
                           json_pack("{s[ss] ss ss s{s{ss ss}}}", "args", "plugin", kind->name,
                                     "imagePullPolicy", draft->around->pull_policy,
                                     "terminationMessagePolicy", "FallbackToLogsOnError",
                                     "resources", "requests", "cpu", "5m", "memory", "12Mi"));
    /* Kubelet's folder is root's. */
    json_object_update_new(json_at(container, "securityContext"),
                           json_pack("{si s{s[s]} s{ss}}", "runAsUser", 0, "capabilities", "drop",
                                     "ALL", "seccompProfile", "type", "RuntimeDefault"));
    add_args(draft, container);
    append(container, "args", json_string("--host-root=" HOST_ROOT));
    add_field_variable(container, "NODE_NAME", "spec.nodeName");
    add_host_paths(draft, container, own_volumes, HOST_ROOT);
    add_host_paths(draft, container, kind->own_volumes, HOST_ROOT);
    return container;
}

static void add_init_container(const struct draft *draft)
{
    const struct intel_kind *kind = draft->setup->kind;
    const struct intel_init *init = &kind->init;
    AUTO_FREE char *image = spec_init_image(kind, draft->spec);
    if (!image || !init->container)
        return;
    json_t *container = new_container(init->container, image, init->privileged,
                                      init->confined ? "container_device_plugin_init_t" : NULL);
    append(draft->pod, "initContainers", container);
    if (init->config)
        add_field_variable(container, "NODE_NAME", "spec.nodeName");
    AUTO_JSON *variables = json_object();
    if (init->env)
        init->env(draft->setup, draft->spec, variables);
    const char *name;
    json_t *value;
    json_object_foreach (variables, name, value)
        append(
            container, "env",
            json_pack("{ss sO*}", "name", name, "value", json_string_length(value) ? value : NULL));

    add_host_paths(draft, container, init->volumes, "");
    if (init->scratch)
        add_volume(draft, container, "scratch", init->scratch, true,
                   json_pack("{s{}}", "emptyDir"));
    const char *config = spec_text(draft->spec, "provisioningConfig");
    AUTO_FREE char *volume = xprintf("intel-%s-config-volume", kind->name);
    if (init->config && config)
        add_volume(draft, container, volume, init->config, true,
                   json_pack("{s{ss so*}}", "configMap", "name", config, "defaultMode",
                             init->config_mode ? json_integer(init->config_mode) : NULL));
}

/* The API server stores no empty string, so one that was sent would look lost for ever. */
static void add_tolerations(const struct draft *draft)
{
    for_each_json (given, json_at(draft->spec, "tolerations")) {
        json_t *toleration = json_object(), *value;
        const char *key;
        json_object_foreach (given, key, value)
            if (json_string_length(value) || json_is_integer(value))
                json_object_set(toleration, key, value);
        append(draft->pod, "tolerations", toleration);
    }
}

char *daemonset_account(const struct intel_kind *kind, const json_t *spec)
{
    AUTO(intel_setup) setup = spec_setup(kind, spec);
    if (!intel_needs_account(&setup))
        return NULL;
    if (!spec_text(spec, "image"))
        return xprintf("kerf-intel-%s", kind->name);
    return kind->intels_account ? xstrdup(kind->intels_account) : NULL;
}

/* kerf's plugin still offers devices without its account, and Intel's does not. */
static void add_account(const struct draft *draft, bool own)
{
    const struct intel_kind *kind = draft->setup->kind;
    AUTO_FREE char *account = daemonset_account(kind, draft->spec);
    if (account && (draft->around->has_account || !own))
        json_object_set_new(draft->pod, "serviceAccountName", json_string(account));
    else if (own || !kind->has_token)
        json_object_set_new(draft->pod, "automountServiceAccountToken", json_false());
}

/* Those of the tools that applied the resource would make them take the DaemonSet for theirs. */
static json_t *passed_annotations(const struct intel_kind *kind, const json_t *resource)
{
    json_t *annotations = json_object(), *value;
    const char *key;
    json_object_foreach (json_at(resource, "metadata", "annotations"), key, value)
        if (kind->takes_annotations && !text_starts(key, "kubectl.kubernetes.io/") &&
            !text_starts(key, "meta.helm.sh/") && !text_starts(key, "argocd.argoproj.io/"))
            json_object_set(annotations, key, value);
    return annotations;
}

/* The pods start again when the ConfigMap's contents change, since only the init image reads it. */
static json_t *template_metadata(const struct draft *draft, const json_t *resource, const char *app,
                                 bool own)
{
    json_t *metadata = json_pack("{s{ss}}", "labels", "app", app);
    if (own)
        json_object_update_new(json_at(metadata, "labels"),
                               json_pack("{ss ss}", "app.kubernetes.io/name", "kerf",
                                         "app.kubernetes.io/component", "plugin"));
    AUTO_JSON *annotations = passed_annotations(draft->setup->kind, resource);
    const json_t *data = json_at(draft->around->config, "data");
    if (data && json_at(draft->pod, "initContainers")) {
        AUTO_FREE char *text = json_write(data);
        json_object_set_new(annotations, PROVISIONING_PRINT,
                            json_sprintf("%016" PRIx64, hash_text(0, text)));
    }
    if (draft->around->config_print)
        json_object_set_new(annotations, PROVISIONING_PRINT,
                            json_string(draft->around->config_print));
    if (json_object_size(annotations))
        json_object_set(metadata, "annotations", annotations);
    return metadata;
}

char *daemonset_name(const struct intel_kind *kind, const char *resource_name)
{
    return xprintf("intel-%s-plugin-%s", kind->name, resource_name);
}

json_t *daemonset_make(const struct intel_kind *kind, const json_t *resource,
                       const struct surroundings *around)
{
    const json_t *spec = json_at(resource, "spec");
    AUTO(intel_setup) setup = spec_setup(kind, spec);
    struct draft draft = {&setup, around, spec,
                          json_pack("{so}", "nodeSelector", spec_node_selector(spec))};
    bool own = !spec_text(spec, "image");
    AUTO_FREE char *app = xprintf("intel-%s-plugin", kind->name);
    json_t *container = own ? own_container(&draft, app) : intels_container(&draft, app);
    append(draft.pod, "containers", container);
    add_host_paths(&draft, container, sockets, "");
    add_init_container(&draft);
    add_tolerations(&draft);
    add_account(&draft, own);
    for (size_t i = 0; i < around->pull_secrets->count; i++)
        append(draft.pod, "imagePullSecrets",
               json_pack("{ss}", "name", around->pull_secrets->items[i]));
    if (own)
        json_object_update_new(draft.pod,
                               json_pack("{ss sb}", "priorityClassName", "system-node-critical",
                                         "enableServiceLinks", false));

    json_t *object = json_pack(
        "{s{s{ss} so} s{s{s{ss}} s{so so}}}",                                                //
        "metadata", "labels", "app", app, "annotations", passed_annotations(kind, resource), //
        "spec", "selector", "matchLabels", "app", app,                                       //
        "template", "metadata", template_metadata(&draft, resource, app, own), "spec", draft.pod);
    keep_remember(object);
    const char *owner = json_text_at(resource, "metadata", "name");
    AUTO_FREE char *name = daemonset_name(kind, owner);
    json_object_update_new(
        json_at(object, "metadata"),
        json_pack("{ss s[{ss ss ss ss* sb}]}", "name", name, "ownerReferences",        //
                  "apiVersion", INTEL_API, "kind", kind->resource_kind, "name", owner, //
                  "uid", json_text_at(resource, "metadata", "uid"), "controller", true));
    return object;
}
