#include "features/colocation/agent/host_cpus.h"

#include "base/file.h"
#include "features/colocation/agent/cgroup.h"

#define CPUS "/sys/devices/system/cpu"
#define NODES "/sys/devices/system/node"

enum { MAX_MODEL = 200 };

char *host_cpus_parse_model(const char *cpuinfo)
{
    const char *line = strcasestr(cpuinfo, "model name");
    if (line)
        line += strcspn(line, ":\n");
    if (!line || *line != ':')
        return xstrdup("unknown");
    /* Koordinator ends the model at a second colon too, and configs are keyed by what it reads. */
    AUTO_FREE char *model =
        xstrndup(line + 1, (size_t)min64((int64_t)strcspn(line + 1, ":\n"), MAX_MODEL));
    char *trimmed = text_trim(model);
    text_make_printable(trimmed);
    return xstrdup(trimmed);
}

/* Each line starts with "Node N". */
int64_t host_cpus_parse_memory(const char *meminfo)
{
    const char *field = strstr(meminfo, "MemTotal:");
    if (!field)
        return -1;
    int64_t kibibytes = cgroup_stat_field(field, "MemTotal:");
    if (kibibytes < 0 || kibibytes > INT64_C(1) << 38)
        return -1;
    return kibibytes * 1024;
}

static bool file_says(const char *host_root, const char *folder, const char *file, const char *word)
{
    struct file_head head;
    file_head_read(host_root, folder, file, &head);
    return streq(text_trim(head.text), word);
}

static json_t *read_zones(const char *host_root)
{
    json_t *zones = json_array();
    for (int id = 0; id < MAX_ZONES; id++) {
        AUTO_FREE char *folder = xprintf(NODES "/node%d", id);
        struct file_head head;
        if (!file_head_read(host_root, folder, "cpulist", &head))
            continue;
        int64_t n_cpus = cpu_list_count(text_trim(head.text));
        file_head_read(host_root, folder, "meminfo", &head);
        struct cpu_memory amounts = {n_cpus * 1000, max64(host_cpus_parse_memory(head.text), 0)};
        if (n_cpus > 0) /* a node of memory alone is a card's, or an expander's */
            json_array_append_new(zones, numa_zone_encode(id, amounts));
    }
    return zones;
}

void host_cpus_read(struct host_cpus *cpus, const char *host_root)
{
    struct file_head head;
    file_head_read(host_root, "/proc", "cpuinfo", &head);
    *cpus = (struct host_cpus){
        .info = {.model = host_cpus_parse_model(head.text),
                 .has_hyper_threads = file_says(host_root, CPUS, "smt/active", "1"),
                 .has_turbo = file_says(host_root, CPUS, "intel_pstate/no_turbo", "0")},
        .zones = read_zones(host_root)};
}

void host_cpus_done(struct host_cpus *cpus)
{
    free(cpus->info.model);
    json_decref(cpus->zones);
    *cpus = (struct host_cpus){0};
}
