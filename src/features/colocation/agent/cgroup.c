#include "features/colocation/agent/cgroup.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"

enum { MAX_DEPTH = 6, TICK_NS = 10000000 };

/* More than any machine's bytes, and low enough that sums and percentages do not overflow. */
#define MAX_BYTES (INT64_C(1) << 48)

/* On v1, `cpu` and `cpuacct` may be mounted only as one joint hierarchy. */
static char *hierarchy(const char *root, const char *name)
{
    AUTO_FREE char *path = path_join(root, name);
    if (file_exists(path) || streq(name, "memory"))
        return MOVE(path);
    return path_join(root, "cpu,cpuacct");
}

void cgroups_open(struct cgroups *cgroups, const char *root)
{
    AUTO_FREE char *marker = path_join(root, "cgroup.controllers");
    *cgroups = (struct cgroups){.unified = file_exists(marker)};
    if (cgroups->unified) {
        cgroups->cpu = xstrdup(root);
        cgroups->cpu_usage = xstrdup(root);
        cgroups->memory = xstrdup(root);
    } else {
        cgroups->cpu = hierarchy(root, "cpu");
        cgroups->cpu_usage = hierarchy(root, "cpuacct");
        cgroups->memory = hierarchy(root, "memory");
    }
}

void cgroups_done(struct cgroups *cgroups)
{
    free(cgroups->cpu);
    free(cgroups->cpu_usage);
    free(cgroups->memory);
    free(cgroups->pods);
    *cgroups = (struct cgroups){0};
}

static void list_children(const char *root, const char *cgroup, struct strings *out)
{
    AUTO_FREE char *path = path_join(root, cgroup);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_type == DT_DIR && *entry->d_name != '.')
            strings_add(out, entry->d_name);
    closedir(folder);
}

static void search(const char *root, const char *cgroup, int depth, struct strings *out)
{
    AUTO(strings) names = {0};
    list_children(root, cgroup, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *child = path_join(cgroup, names.items[i]);
        if (streq(names.items[i], "kubepods") || text_ends(names.items[i], "kubepods.slice"))
            strings_add(out, child);
        else if (depth < MAX_DEPTH)
            search(root, child, depth + 1, out);
    }
}

void cgroups_list_kubelets(const struct cgroups *cgroups, struct strings *out)
{
    search(cgroups->memory, "", 1, out);
}

/* systemd names a slice after all its ancestors, joined by '-'. So a '-' in `name` becomes '_'. */
static char *child_of(const char *cgroup, const char *name)
{
    if (!text_ends(cgroup, ".slice"))
        return path_join(cgroup, name);
    const char *last = strrchr(cgroup, '/') + 1;
    AUTO_FREE char *own = xstrdup(name);
    for (char *dash; (dash = strchr(own, '-'));)
        *dash = '_';
    return xprintf("%s/%.*s-%s.slice", cgroup, (int)(strlen(last) - strlen(".slice")), last, own);
}

char *cgroup_of_qos(const char *pods, enum kube_qos qos)
{
    if (qos == KUBE_GUARANTEED)
        return xstrdup(pods);
    if (qos == KUBE_BURSTABLE)
        return child_of(pods, "burstable");
    return child_of(pods, "besteffort");
}

char *cgroup_of_pod(const char *pods, enum kube_qos qos, const char *uid)
{
    AUTO_FREE char *parent = cgroup_of_qos(pods, qos), *name = xprintf("pod%s", uid);
    return child_of(parent, name);
}

/* The name is "ID", "cri-containerd-ID.scope", "crio-ID" or the like. conmon is CRI-O's monitor. */
char *cgroup_of_container(const struct cgroups *cgroups, const char *pod, const char *id)
{
    AUTO(strings) names = {0};
    list_children(cgroups->memory, pod, &names);
    for (size_t i = 0; i < names.count; i++)
        if (strstr(names.items[i], id) && !strstr(names.items[i], "conmon"))
            return path_join(pod, names.items[i]);
    return NULL;
}

bool cgroup_exists(const struct cgroups *cgroups, const char *cgroup)
{
    AUTO_FREE char *path = path_join(cgroups->memory, cgroup);
    return file_exists(path);
}

bool file_head_read(const char *root, const char *folder, const char *file, struct file_head *ret)
{
    AUTO_FREE char *path = xprintf("%s%s/%s", root, folder, file);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ret->text[0] = 0;
    if (fd < 0)
        return false;
    ssize_t length = read(fd, ret->text, sizeof ret->text - 1);
    ret->text[max64(length, 0)] = 0;
    close(fd);
    return length >= 0;
}

/* Reads a number and moves `text` past it. Returns -1 if there is none. */
static int64_t next_number(const char **text)
{
    const char *start = *text + strspn(*text, " \t");
    size_t digits = strspn(start, "0123456789");
    *text = start + digits;
    if (!digits)
        return -1;
    return strtoll(start, NULL, 10);
}

/* Returns what follows `key` on the line that starts with it, or "". */
static const char *after_key(const char *text, const char *key)
{
    size_t length = strlen(key);
    while (text) {
        if (text_starts(text, key) && (text[length] == ' ' || text[length] == '\t'))
            return text + length;
        text = strchr(text, '\n');
        if (text)
            text++;
    }
    return "";
}

int64_t cgroup_stat_field(const char *text, const char *key)
{
    text = after_key(text, key);
    return next_number(&text);
}

int64_t cgroup_cpu_time(const struct cgroups *cgroups, const char *cgroup)
{
    struct file_head head;
    const char *text = head.text;
    if (!cgroups->unified) {
        file_head_read(cgroups->cpu_usage, cgroup, "cpuacct.usage", &head);
        return next_number(&text);
    }
    file_head_read(cgroups->cpu_usage, cgroup, "cpu.stat", &head);
    int64_t microseconds = cgroup_stat_field(text, "usage_usec");
    if (microseconds < 0)
        return -1;
    return min64(microseconds, INT64_MAX / 1000) * 1000;
}

int64_t cgroup_memory(const struct cgroups *cgroups, const char *cgroup, enum memory_measure how)
{
    /* The first measure sums three fields, and each later measure one more. v2 has no "total_". */
    static const char *const fields[] = {"total_inactive_anon", "total_active_anon",
                                         "total_unevictable", "total_active_file",
                                         "total_inactive_file"};
    struct file_head head;
    int64_t sum = -1;
    file_head_read(cgroups->memory, cgroup, "memory.stat", &head);
    for (size_t i = 0; i < 3 + how; i++) {
        const char *name = fields[i];
        if (cgroups->unified)
            name += strlen("total_");
        int64_t bytes = cgroup_stat_field(head.text, name);
        if (bytes >= 0)
            sum = min64(max64(sum, 0) + min64(bytes, MAX_BYTES), MAX_BYTES);
    }
    return sum;
}

/* One of a cgroup's control files. */
struct cgroup_file {
    const char *root, *name;
    const char *unlimited; /* the word for CGROUP_UNLIMITED */
    const char *rest;      /* what follows the value */
};

static struct cgroup_file quota_file(const struct cgroups *cgroups)
{
    if (cgroups->unified)
        return (struct cgroup_file){cgroups->cpu, "cpu.max", "max", " 100000"};
    return (struct cgroup_file){cgroups->cpu, "cpu.cfs_quota_us", "-1", ""};
}

static struct cgroup_file shares_file(const struct cgroups *cgroups)
{
    if (cgroups->unified)
        return (struct cgroup_file){cgroups->cpu, "cpu.weight", "", ""};
    return (struct cgroup_file){cgroups->cpu, "cpu.shares", "", ""};
}

static struct cgroup_file memory_file(const struct cgroups *cgroups)
{
    if (cgroups->unified)
        return (struct cgroup_file){cgroups->memory, "memory.max", "max", ""};
    return (struct cgroup_file){cgroups->memory, "memory.limit_in_bytes", "-1", ""};
}

/* The message leaves the value out, because that varies from one sync to the next. */
static int cannot_write(const char *path, int cause, struct error *err)
{
    if (cause == ENOENT)
        return error_set(err, "a cgroup controller is missing: there is no %s", path);
    if (cause == EBUSY)
        return error_set(err, "it already uses more than its limit: %s", path);
    return error_set(err, "%s: cannot write %s", strerror(cause), path);
}

static bool file_has_value(const char *cgroup, struct cgroup_file file, int64_t value)
{
    struct file_head head;
    if (!file_head_read(file.root, cgroup, file.name, &head))
        return false;
    const char *text = head.text;
    int64_t present = next_number(&text); /* "max" and "-1" read as -1, which is unlimited */
    if (present > INT64_MAX / 2)          /* v1 shows unlimited memory as a huge number */
        present = CGROUP_UNLIMITED;
    return present == value && (value == CGROUP_UNLIMITED || text_starts(text, file.rest));
}

/* Returns 0, or an errno. */
static int write_value(const char *path, struct cgroup_file file, int64_t value)
{
    AUTO_FREE char *line = NULL;
    if (value == CGROUP_UNLIMITED)
        line = xprintf("%s%s\n", file.unlimited, file.rest);
    else
        line = xprintf("%" PRId64 "%s\n", value, file.rest);
    int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (fd < 0)
        return errno;
    int cause = 0;
    if (write(fd, line, strlen(line)) < 0)
        cause = errno;
    close(fd);
    return cause;
}

/*
 * Writes the value unless the file has it. A missing file limits nothing, so that is an error only
 * if the value `restricts` the cgroup and the cgroup still exists.
 */
static int ensure_value(const struct cgroups *cgroups, const char *cgroup, struct cgroup_file file,
                        int64_t value, bool restricts, struct error *err)
{
    assert(value >= 0 || value == CGROUP_UNLIMITED);
    if (file_has_value(cgroup, file, value))
        return 0;
    AUTO_FREE char *path = xprintf("%s%s/%s", file.root, cgroup, file.name);
    int cause = write_value(path, file, value);
    bool absent = cause == ENOENT || cause == ENODEV;
    if (!cause || (absent && (!restricts || !cgroup_exists(cgroups, cgroup))))
        return 0;
    return cannot_write(path, cause, err);
}

bool cgroup_has_quota(const struct cgroups *cgroups, const char *cgroup)
{
    struct file_head head;
    const char *text = head.text;
    file_head_read(cgroups->cpu, cgroup, quota_file(cgroups).name, &head);
    return next_number(&text) > 0;
}

int cgroup_set_quota(const struct cgroups *cgroups, const char *cgroup, int64_t quota,
                     struct error *err)
{
    struct cgroup_file period = {cgroups->cpu, "cpu.cfs_period_us", "", ""};
    if (!cgroups->unified && quota != CGROUP_UNLIMITED &&
        ensure_value(cgroups, cgroup, period, CFS_PERIOD, true, err) < 0)
        return -1;
    return ensure_value(cgroups, cgroup, quota_file(cgroups), quota, quota != CGROUP_UNLIMITED,
                        err);
}

int cgroup_set_limits(const struct cgroups *cgroups, const char *cgroup,
                      struct cgroup_limits limits, struct error *err)
{
    int64_t page = sysconf(_SC_PAGESIZE); /* the kernel rounds down too, and shows that */
    int64_t memory = limits.memory, shares = limits.shares;
    if (memory != CGROUP_UNLIMITED)
        memory = max64(memory / page, 1) * page;
    if (cgroups->unified)
        shares = cgroup_weight_of_shares(shares);
    int result = cgroup_set_quota(cgroups, cgroup, limits.quota, err);
    result |= ensure_value(cgroups, cgroup, shares_file(cgroups), shares,
                           limits.shares != NO_LIMITS.shares, err);
    return result | ensure_value(cgroups, cgroup, memory_file(cgroups), memory,
                                 memory != CGROUP_UNLIMITED, err);
}

int cgroup_check_usable(const struct cgroups *cgroups, const char *cgroup, struct error *err)
{
    struct cgroup_file files[] = {memory_file(cgroups), quota_file(cgroups), shares_file(cgroups)};
    for (size_t i = 0; i < LENGTH(files); i++) {
        AUTO_FREE char *path = xprintf("%s%s/%s", files[i].root, cgroup, files[i].name);
        int fd = open(path, O_WRONLY | O_CLOEXEC);
        if (fd < 0)
            return cannot_write(path, errno, err);
        close(fd);
    }
    if (cgroup_cpu_time(cgroups, cgroup) < 0)
        return error_set(err, "cannot read the processor time of %s%s", cgroups->cpu_usage, cgroup);
    if (cgroup_memory(cgroups, cgroup, MEMORY_WITHOUT_CACHE) < 0)
        return error_set(err, "cannot read %s%s/memory.stat", cgroups->memory, cgroup);
    return 0;
}

static int64_t meminfo_bytes(const char *meminfo, const char *key)
{
    return min64(cgroup_stat_field(meminfo, key), MAX_BYTES >> 10) * 1024;
}

int machine_usage_parse(const char *stat, const char *meminfo, struct machine_usage *ret,
                        struct error *err)
{
    enum { IDLE = 3, WAITING_FOR_IO = 4, COLUMNS = 7 };
    const char *line = after_key(stat, "cpu");
    int64_t ticks = 0;
    for (int column = 0; column < COLUMNS; column++) {
        int64_t count = next_number(&line);
        if (count < 0)
            return error_set(err, "/proc/stat has no line \"cpu\" of %d counts", COLUMNS);
        if (column != IDLE && column != WAITING_FOR_IO)
            ticks = min64(ticks + min64(count, INT64_MAX / TICK_NS), INT64_MAX / TICK_NS);
    }
    int64_t total = meminfo_bytes(meminfo, "MemTotal:");
    int64_t available = meminfo_bytes(meminfo, "MemAvailable:");
    if (total <= 0 || available < 0)
        return error_set(err, "/proc/meminfo lacks MemTotal or MemAvailable");
    int64_t used = max64(total - available, 0), unused = meminfo_bytes(meminfo, "MemFree:");
    int64_t hot_cache = max64(meminfo_bytes(meminfo, "Active(file):"), 0);
    *ret = (struct machine_usage){.cpu_time = ticks * TICK_NS, .memory_total = total};
    ret->memory[MEMORY_WITHOUT_CACHE] = used;
    ret->memory[MEMORY_WITH_HOT_CACHE] = min64(used + hot_cache, total);
    ret->memory[MEMORY_WITH_CACHE] = used;
    if (unused >= 0)
        ret->memory[MEMORY_WITH_CACHE] = max64(total - unused, 0);
    return 0;
}

int machine_usage_read(const char *host_root, struct machine_usage *ret, struct error *err)
{
    struct file_head stat, meminfo;
    if (!file_head_read(host_root, "/proc", "stat", &stat) ||
        !file_head_read(host_root, "/proc", "meminfo", &meminfo))
        return error_set(err, "stat or meminfo in %s/proc: %s", host_root, strerror(errno));
    return machine_usage_parse(stat.text, meminfo.text, ret, err);
}
