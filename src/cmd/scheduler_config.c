/* `kerf scheduler-config`: writes the KubeSchedulerConfiguration that makes kerf an extender. */
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "base/flags.h"
#include "cmd/commands.h"
#include "control/control.h"
#include "core/names.h"
#include "core/virtual_resources.h"
#include "vendor/nvidia/public/settings.h"

enum { USUAL_QPS = 500, MOST_QPS = 100000, TRIES_DURING_BACKOFF_SINCE = 33 };

/* A JSON string is also a YAML scalar that cannot be taken for anything else. */
static void add_line(struct buf *out, const char *start, const char *text)
{
    AUTO_JSON *value = json_string(text);
    AUTO_FREE char *quoted = json_write(value);
    buf_printf(out, "%s%s\n", start, quoted);
}

static void write_profile(struct buf *out, const struct settings *settings, const char *name,
                          bool has_dra)
{
    add_line(out, "- schedulerName: ", name);
    buf_printf(out, "  plugins:\n");
    if (!has_dra)
        buf_printf(
            out, "    # Where a DeviceClass has extendedResourceName: nvidia.com/gpu, this plugin\n"
                 "    # refuses every share. Pods with ResourceClaims get the next profile.\n"
                 "    multiPoint:\n"
                 "      disabled:\n"
                 "      - name: DynamicResources\n");
    buf_printf(
        out,
        "    # Nodes are scored only for a pod with preferences. Those decide; kerf breaks ties.\n"
        "    score:\n"
        "      disabled:\n"
        "      - name: NodeResourcesFit\n"
        "      - name: NodeResourcesBalancedAllocation\n"
        "      enabled:\n"
        "      - {name: TaintToleration, weight: 30}\n"
        "      - {name: NodeAffinity, weight: 20}\n"
        "      - {name: InterPodAffinity, weight: 20}\n"
        "      - {name: PodTopologySpread, weight: 20}\n"
        "  pluginConfig:\n"
        "  - name: NodeResourcesFit\n"
        "    args:\n"
        "      ignoredResources: # kerf books these itself\n");
    add_line(out, "      - ", nvidia_settings(settings)->resources[RESOURCE_COUNT]);
    const char *virtual[MAX_VIRTUAL_RESOURCES];
    size_t n_virtual = virtual_resources_list(settings, virtual);
    for (size_t i = 0; i < n_virtual; i++)
        add_line(out, "      - ", virtual[i]);
    buf_printf(out,
               "      # A slice that is yet to be cut is on no node, and its name on no list.\n"
               "      ignoredResourceGroups: [nvidia.com]\n");
}

struct scheduler_options {
    const char *namespace, *kubeconfig, *extender;
    bool replicated;
    int64_t qps;   /* 0 if it is not given */
    int64_t minor; /* of kube-scheduler's version */
};

/* kube-scheduler waits for a write to each pod that fails its first try, by default 50 a second. */
static void write_client(struct buf *out, const struct scheduler_options *options)
{
    if (!options->kubeconfig && !options->qps)
        return;
    int64_t qps = options->qps ? options->qps : USUAL_QPS;
    buf_printf(out, "clientConnection:\n");
    if (options->kubeconfig)
        add_line(out, "  kubeconfig: ", options->kubeconfig);
    buf_printf(out, "  qps: %" PRId64 "\n  burst: %" PRId64 "\n", qps, 2 * qps);
}

/*
 * Any pod's end brings back all the pods that an extender has refused. Those whose backoff has run
 * out then compete by priority, so a backlog that takes longer to try than its backoff lasts
 * starves every pod of lower priority. Since 1.33 an idle kube-scheduler tries pods that are still
 * backing off, and a long backoff only puts them behind new pods. Before that, it would be waited
 * out, as it always is after an error, such as a failed bind. That is why it is no longer.
 */
static void write_backoff(struct buf *out, const struct scheduler_options *options)
{
    if (options->minor < TRIES_DURING_BACKOFF_SINCE)
        buf_printf(out, "podMaxBackoffSeconds: 2\n");
    else
        buf_printf(out, "# Pods that keep failing go behind new ones, and are tried when idle.\n"
                        "podInitialBackoffSeconds: 4\n"
                        "podMaxBackoffSeconds: 32\n");
}

static void write_config(struct buf *out, const struct settings *settings,
                         const struct scheduler_options *options)
{
    AUTO_FREE char *url = xprintf("http://%s", options->extender);
    buf_printf(out, "apiVersion: kubescheduler.config.k8s.io/v1\n"
                    "kind: KubeSchedulerConfiguration\n");
    write_client(out, options);
    add_line(out,
             "leaderElection:\n"
             "  leaderElect: true\n"
             "  resourceName: " SCHEDULER_LEASE "\n"
             "  resourceNamespace: ",
             options->namespace);
    if (options->replicated)
        buf_printf(
            out, "  # A standby must take a released Lease before its last holder has restarted.\n"
                 "  retryPeriod: 500ms\n");
    buf_printf(out,
               "# Only kerf knows which nodes have room on a card, so it must be offered all.\n"
               "percentageOfNodesToScore: 100\n");
    write_backoff(out, options);
    AUTO_FREE char *dra_profile = xprintf("%s" CLAIMS_PROFILE, settings->scheduler_name);
    buf_printf(out, "profiles:\n");
    write_profile(out, settings, settings->scheduler_name, false);
    write_profile(out, settings, dra_profile, true);
    AUTO(strings) written = {0};
    strings_add(&written, settings->scheduler_name);
    strings_add(&written, dra_profile);
    for (size_t i = 0; i < settings->other_schedulers.count; i++) {
        const char *name = settings->other_schedulers.items[i];
        if (!strings_has(&written, name))
            write_profile(out, settings, name, false);
        strings_add(&written, name);
    }
    add_line(out, "extenders:\n- urlPrefix: ", url);
    buf_printf(out, "  filterVerb: filter\n"
                    "  prioritizeVerb: prioritize\n"
                    "  preemptVerb: preempt\n"
                    "  weight: 1\n"
                    "  nodeCacheCapable: true\n"
                    "  httpTimeout: 45s\n");
    add_line(out,
             "# The bind of a gang's member is not answered until the whole gang has room.\n"
             "- urlPrefix: ",
             url);
    buf_printf(out, "  bindVerb: bind\n"
                    "  nodeCacheCapable: true\n"
                    "  httpTimeout: 10m\n");
}

/* Reads the 34 of "1.34", "v1.34.3" or "v1.34.1-eks-3025e55". */
static int read_minor(const char *version, int64_t *ret, struct error *err)
{
    const char *rest = version + (*version == 'v');
    if (!text_starts(rest, "1.") || !strspn(rest + 2, "0123456789"))
        return error_set(err, "--kube-version: expected a version such as 1.34, not \"%s\"",
                         version);
    *ret = strtol(rest + 2, NULL, 10);
    return 0;
}

int command_scheduler_config(int argc, char **argv, struct error *err)
{
    const char *namespace = NULL, *extender = EXTENDER_ADDRESS;
    const char *kubeconfig = NULL, *output = NULL, *replicated = NULL;
    const char *version = "1.34", *qps = NULL;
    AUTO(strings) files = {0};
    const struct flag flags[] = {
        {"kubeconfig", "FILE", "for a kube-scheduler outside a pod", &kubeconfig, NULL},
        FLAG_NAMESPACE(&namespace),
        FLAG_CONFIG(&files),
        {"extender-listen", "ADDRESS", "as given to kerf control", &extender, NULL},
        {"replicated", NULL, "hand the lead on quickly between replicas", &replicated, NULL},
        {"kube-version", "VERSION", "of kube-scheduler", &version, NULL},
        {"qps", "NUMBER", "its requests a second; 500 with --kubeconfig, else its own 50", &qps,
         NULL},
        {"output", "FILE", "write it here instead", &output, NULL},
        {0},
    };
    const struct usage usage = {
        "scheduler-config",
        "Prints the configuration of the kube-scheduler that runs beside kerf control.",
        "  kerf scheduler-config --kubeconfig admin.conf > scheduler.yaml\n", flags};
    int result = flags_parse(&usage, argc, argv, err);
    if (result)
        return result;
    if (!namespace)
    namespace = kube_own_namespace(kubeconfig);
    AUTO(settings) settings = {0};
    AUTO(buf) out = {0};
    struct scheduler_options options = {namespace, kubeconfig, extender,
                                        .replicated = streq(replicated, "true")};
    if (qps && !text_to_int(qps, 1, MOST_QPS, &options.qps))
        return error_set(err, "--qps: expected a number from 1 to %d, not \"%s\"", MOST_QPS, qps);
    if (require_name("namespace", namespace, err) < 0 ||
        read_minor(version, &options.minor, err) < 0 ||
        settings_load(&settings, &files, NULL, err) < 0)
        return -1;
    write_config(&out, &settings, &options);
    if (output)
        return file_replace(output, out.data, out.length, 0644, err);
    if (fputs(out.data, stdout) < 0 || fflush(stdout) != 0)
        return error_set(err, "cannot write to the standard output");
    return 0;
}
