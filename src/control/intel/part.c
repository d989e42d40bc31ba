#include "base/metrics.h"
#include "control/intel/operator.h"
#include "control/intel/pods.h"
#include "control/parts.h"
#include "model/names.h"
#include "plan/review.h"

static struct strings pull_secrets;
static struct intel self = {.around = {.image = "kerf.local/kerf:" KERF_VERSION,
                                       .pull_policy = "IfNotPresent",
                                       .pull_secrets = &pull_secrets,
                                       .kubelet_dir = "/var/lib/kubelet"}};

static const struct flag flags[] = {
    {"plugin-image", "IMAGE", "kerf's image, for Intel resources that name none",
     &self.around.image, NULL},
    {"plugin-pull-policy", "POLICY", "how it is pulled", &self.around.pull_policy, NULL},
    {"plugin-pull-secret", "NAME", "for the plugins' images; may be repeated", NULL, &pull_secrets},
    {"plugin-kubelet-dir", "DIR", "kubelet's root folder on their nodes", &self.around.kubelet_dir,
     NULL},
    {"deviceplugin-namespace", "NAME", "where they run, if not beside kerf", &self.namespace, NULL},
    {0},
};

static bool is_plain(const char *text)
{
    AUTO_FREE char *printable = xstrdup(text);
    text_make_printable(printable);
    return *text && streq(printable, text);
}

static int check_flags(struct error *err)
{
    const char *policy = self.around.pull_policy;
    if (!text_is_name(self.namespace))
        return error_set(err, "--deviceplugin-namespace: \"%.64s\" is not a name", self.namespace);
    if (!is_plain(self.around.image))
        return error_set(err, "--plugin-image: \"%.64s\" is not an image", self.around.image);
    if (!streq(policy, "Always") && !streq(policy, "IfNotPresent") && !streq(policy, "Never"))
        return error_set(err, "--plugin-pull-policy: must be Always, IfNotPresent or Never");
    if (*self.around.kubelet_dir != '/' || !is_plain(self.around.kubelet_dir))
        return error_set(err, "--plugin-kubelet-dir: must be an absolute path");
    for (size_t i = 0; i < pull_secrets.count; i++)
        if (!text_is_name(pull_secrets.items[i]))
            return error_set(err, "--plugin-pull-secret: \"%.64s\" is not a name",
                             pull_secrets.items[i]);
    return 0;
}

static void *start(struct control *control, struct error *err)
{
    const char *namespace = getenv("DEVICEPLUGIN_NAMESPACE");
    if (namespace && *namespace)
        self.namespace = namespace;
    else if (!self.namespace)
        self.namespace = control->options.namespace;
    if (check_flags(err) < 0)
        return NULL;
    self.control = control;
    intel_start(&self);
    return &self;
}

static void resume(void *intel)
{
    intel_queue_all(intel);
}

static void node_changed(void *intel, const char *name, const json_t *object)
{
    intel_node_changed(intel, name, object);
}

static bool has_manager(const json_t *resource)
{
    return json_is_true(json_at(resource, "spec", "resourceManager"));
}

/* The name of a resource, but for `except`, whose resourceManager is like this; else NULL. */
static const char *find_by_manager(const struct rack *rack, bool on, const char *except)
{
    const char *name;
    json_t *resource;
    json_object_foreach (rack->shelf.objects, name, resource)
        if (has_manager(resource) == on && !streq(name, except))
            return name;
    return NULL;
}

/* A pod with no fraction still takes a slot on one card, so it too must be booked. */
static void take_gpu_pod(const struct intel *intel, struct review *review)
{
    json_t *spec = json_at(review->object, "spec");
    const struct settings *settings = &intel->control->settings;
    bool managed = find_by_manager(intel_rack(intel, "GpuDevicePlugin"), true, NULL);
    bool booked = false;
    for (struct container_walk walk = {.spec = spec}; container_next(&walk);)
        booked |= json_at(walk.container, "resources", "limits", INTEL_CARDS) != NULL;
    if (managed && booked && !spec_text(spec, "nodeName") && review_is_ours(spec, settings))
        json_object_set_new(spec, "schedulerName", json_string(settings->scheduler_name));
    if (managed && pod_asks_for(review->object, "gpu.intel.com/tiles"))
        strings_add(&review->warnings, "gpu.intel.com/tiles: kerf does not place tiles");
}

static bool is_new_pod(const struct review *review)
{
    return streq(review->kind, "Pod") && streq(review->operation, "CREATE");
}

static int mutate_pod(struct intel *intel, struct review *review, struct error *err)
{
    struct fpga_mappings mappings = {intel->functions.objects, intel->regions.objects};
    take_gpu_pod(intel, review);
    if (sgx_mutate(review->object, err) < 0)
        return -1;
    if (fpga_mutate(review->object, review->namespace ? review->namespace : "", &mappings, err) ==
        0)
        return 0;
    if (watch_is_synced(intel->functions.watch) && watch_is_synced(intel->regions.watch))
        return -1;
    return error_wrap(err, "kerf is still reading the FPGA mappings, so try again");
}

/* An empty `image` stays empty, which is how a resource asks for kerf's own. */
static int mutate(void *intel, struct review *review, struct error *err)
{
    if (is_new_pod(review))
        return mutate_pod(intel, review, err);
    const struct rack *rack = intel_rack(intel, review->kind);
    json_t *spec = json_at(review->object, "spec");
    AUTO_FREE char *init = rack ? spec_init_image(rack->kind, spec) : NULL;
    if (init)
        json_object_set_new(spec, "initImage", json_string(init));
    return 0;
}

static int validate(void *intel, struct review *review, struct error *err)
{
    if (is_new_pod(review))
        return sgx_validate(review->object, err);
    const struct rack *rack = intel_rack(intel, review->kind);
    const json_t *spec = json_at(review->object, "spec");
    /* One that is older than the rules can still have its labels and finalizers changed. */
    if (!rack || json_equal(spec, json_at(review->old, "spec")))
        return 0;
    if (spec_review(rack->kind, spec, &review->warnings, err) < 0)
        return -1;
    const char *other = rack->kind->booked_type
                            ? find_by_manager(rack, !has_manager(review->object),
                                              json_text_at(review->object, "metadata", "name"))
                            : NULL;
    if (other)
        return error_set(err, "resourceManager must be the same in every %s, and %.253s has it %s",
                         review->kind, other, has_manager(review->object) ? "off" : "on");
    AUTO_FREE char *overlap = rack_overlap(rack, review->object);
    if (overlap)
        strings_add(&review->warnings, overlap);
    return 0;
}

static void metrics(void *state, struct buf *out)
{
    static const char *const families[][3] = {
        {"kerf_intel_nodes_desired", "Nodes that should run the resource's plugin.",
         "desiredNumberScheduled"},
        {"kerf_intel_nodes_ready", "Nodes on which it is ready.", "numberReady"},
    };
    const struct intel *intel = state;
    for (size_t f = 0; f < LENGTH(families); f++) {
        metric_family(out, families[f][0], "gauge", families[f][1]);
        for (size_t i = 0; i < intel->n_racks; i++) {
            const struct rack *rack = &intel->racks[i];
            const char *name;
            json_t *resource;
            json_object_foreach (rack->shelf.objects, name, resource)
                metric_sample(out, families[f][0], LABELS("kind", rack->kind->name, "name", name),
                              (double)json_int_at(resource, "status", families[f][2]));
        }
    }
}

const struct control_part intel_part = {.name = "intel",
                                        .flags = flags,
                                        .start = start,
                                        .resume = resume,
                                        .node_changed = node_changed,
                                        .mutate = mutate,
                                        .validate = validate,
                                        .metrics = metrics};
