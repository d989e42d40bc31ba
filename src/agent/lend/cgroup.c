#include "agent/lend/cgroup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"

enum { MOST_DEPTH = 6, TICK_NS = 10000000, HEAD_SIZE = 8192 };

/* More than any machine's bytes, and low enough that sums and percentages do not overflow. */
#define MOST_BYTES (INT64_C(1) << 48)

static char *hierarchy(const char *root, const char *name)
{
    AUTO_FREE char *path = path_join(root, name);
    return file_exists(path) || streq(name, "memory") ? MOVE(path) : path_join(root, "cpu,cpuacct");
}

void cgroups_open(struct cgroups *cgroups, const char *root)
{
    AUTO_FREE char *sign = path_join(root, "cgroup.controllers");
    bool unified = file_exists(sign);
    *cgroups = (struct cgroups){unified ? xstrdup(root) : hierarchy(root, "cpu"),
                                unified ? xstrdup(root) : hierarchy(root, "cpuacct"),
                                unified ? xstrdup(root) : hierarchy(root, "memory"), unified, NULL};
}

void cgroups_done(struct cgroups *cgroups)
{
    free(cgroups->cpu);
    free(cgroups->cpu_usage);
    free(cgroups->memory);
    free(cgroups->pods);
    *cgroups = (struct cgroups){0};
}

static void list_children(const char *root, const char *group, struct strings *out)
{
    AUTO_FREE char *path = path_join(root, group);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_type == DT_DIR && *entry->d_name != '.')
            strings_add(out, entry->d_name);
    closedir(folder);
}

static void search(const char *root, const char *group, int depth, struct strings *out)
{
    AUTO(strings) names = {0};
    list_children(root, group, &names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *child = path_join(group, names.items[i]);
        if (streq(names.items[i], "kubepods") || text_ends(names.items[i], "kubepods.slice"))
            strings_add(out, child);
        else if (depth < MOST_DEPTH)
            search(root, child, depth + 1, out);
    }
}

void cgroups_list_kubelets(const struct cgroups *cgroups, struct strings *out)
{
    search(cgroups->memory, "", 1, out);
}

/* systemd names a slice after all its ancestors, and keeps '-' for that. */
static char *child_of(const char *group, const char *name)
{
    if (!text_ends(group, ".slice"))
        return path_join(group, name);
    const char *last = strrchr(group, '/') + 1;
    AUTO_FREE char *own = xstrdup(name);
    for (char *dash; (dash = strchr(own, '-'));)
        *dash = '_';
    return xprintf("%s/%.*s-%s.slice", group, (int)(strlen(last) - strlen(".slice")), last, own);
}

char *cgroup_of_class(const char *pods, enum kube_qos qos)
{
    return qos == KUBE_GUARANTEED
               ? xstrdup(pods)
               : child_of(pods, qos == KUBE_BURSTABLE ? "burstable" : "besteffort");
}

char *cgroup_of_pod(const char *pods, enum kube_qos qos, const char *uid)
{
    AUTO_FREE char *class = cgroup_of_class(pods, qos), *name = xprintf("pod%s", uid);
    return child_of(class, name);
}

/* "ID", "cri-containerd-ID.scope", "crio-ID" and so on. CRI-O has one more for its monitor. */
char *cgroup_of_container(const struct cgroups *cgroups, const char *pod, const char *id)
{
    AUTO(strings) names = {0};
    list_children(cgroups->memory, pod, &names);
    for (size_t i = 0; i < names.count; i++)
        if (strstr(names.items[i], id) && !strstr(names.items[i], "conmon"))
            return path_join(pod, names.items[i]);
    return NULL;
}

bool cgroup_exists(const struct cgroups *cgroups, const char *group)
{
    AUTO_FREE char *path = path_join(cgroups->memory, group);
    return file_exists(path);
}

/* The start of a file. /proc/stat is large, and only its first line is wanted. */
struct head {
    char text[HEAD_SIZE];
};

static bool read_head(const char *root, const char *group, const char *file, struct head *ret)
{
    AUTO_FREE char *path = xprintf("%s%s/%s", root, group, file);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, ret->text, sizeof ret->text - 1);
    ret->text[max64(length, 0)] = 0;
    if (fd >= 0)
        close(fd);
    return length >= 0;
}

/* Reads a count and steps over it, or yields -1. */
static int64_t next_count(const char **text)
{
    const char *start = *text + strspn(*text, " \t");
    size_t digits = strspn(start, "0123456789");
    *text = start + digits;
    return digits ? strtoll(start, NULL, 10) : -1;
}

static const char *after_key(const char *text, const char *key)
{
    for (; text; text = strchr(text, '\n'), text = text ? text + 1 : NULL)
        if (text_starts(text, key) && (text[strlen(key)] == ' ' || text[strlen(key)] == '\t'))
            return text + strlen(key);
    return "";
}

int64_t stat_field(const char *text, const char *key)
{
    text = after_key(text, key);
    return next_count(&text);
}

int64_t cgroup_cpu_time(const struct cgroups *cgroups, const char *group)
{
    struct head head;
    const char *text = head.text;
    read_head(cgroups->cpu_usage, group, cgroups->unified ? "cpu.stat" : "cpuacct.usage", &head);
    if (!cgroups->unified)
        return next_count(&text);
    int64_t microseconds = stat_field(text, "usage_usec");
    return microseconds < 0 ? -1 : min64(microseconds, INT64_MAX / 1000) * 1000;
}

int64_t cgroup_memory(const struct cgroups *cgroups, const char *group, enum memory_measure how)
{
    /* Each measure takes one more than the last. On v2 the names lack "total_". */
    static const char *const fields[] = {"total_inactive_anon", "total_active_anon",
                                         "total_unevictable", "total_active_file",
                                         "total_inactive_file"};
    struct head head;
    int64_t sum = -1;
    read_head(cgroups->memory, group, "memory.stat", &head);
    for (size_t i = 0; i < 3 + how; i++) {
        int64_t bytes =
            stat_field(head.text, fields[i] + (cgroups->unified ? strlen("total_") : 0));
        sum = bytes < 0 ? sum : min64(max64(sum, 0) + min64(bytes, MOST_BYTES), MOST_BYTES);
    }
    return sum;
}

/* Makes the file hold the value, or the word `unlimited`, and then `rest`. */
static int ensure(const char *root, const char *group, const char *file, int64_t value,
                  const char *unlimited, const char *rest, struct error *err)
{
    struct head head;
    const char *text = head.text;
    if (!read_head(root, group, file, &head) && errno == ENOENT)
        return 0;
    int64_t present = next_count(&text);
    if ((present > INT64_MAX / 2 ? NO_CAP : present) == value &&
        text_starts(value < 0 ? rest : text, rest))
        return 0;
    AUTO_FREE char *path = xprintf("%s%s/%s", root, group, file);
    AUTO_FREE char *line = value == NO_CAP ? xprintf("%s%s\n", unlimited, rest)
                                           : xprintf("%" PRId64 "%s\n", value, rest);
    int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    int cause = fd < 0 || write(fd, line, strlen(line)) < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    if (!cause || cause == ENOENT || cause == ENODEV)
        return 0;
    return error_set(err, "writing %s to %s: %s", text_trim(line), path, strerror(cause));
}

int cgroup_set_quota(const struct cgroups *cgroups, const char *group, int64_t quota,
                     struct error *err)
{
    if (cgroups->unified)
        return ensure(cgroups->cpu, group, "cpu.max", quota, "max", " 100000", err);
    if (quota != NO_CAP &&
        ensure(cgroups->cpu, group, "cpu.cfs_period_us", CFS_PERIOD, "", "", err) < 0)
        return -1;
    return ensure(cgroups->cpu, group, "cpu.cfs_quota_us", quota, "-1", "", err);
}

int cgroup_set_caps(const struct cgroups *cgroups, const char *group, struct caps caps,
                    struct error *err)
{
    bool v2 = cgroups->unified;
    int64_t page = sysconf(_SC_PAGESIZE); /* the kernel rounds down too, and shows that */
    int64_t memory = caps.memory == NO_CAP ? NO_CAP : max64(caps.memory / page, 1) * page;
    int result = cgroup_set_quota(cgroups, group, caps.quota, err);
    result |= ensure(cgroups->cpu, group, v2 ? "cpu.weight" : "cpu.shares",
                     v2 ? weight_of_shares(caps.shares) : caps.shares, "", "", err);
    return result | ensure(cgroups->memory, group, v2 ? "memory.max" : "memory.limit_in_bytes",
                           memory, v2 ? "max" : "-1", "", err);
}

static int64_t meminfo_bytes(const char *meminfo, const char *key)
{
    return min64(stat_field(meminfo, key), MOST_BYTES >> 10) * 1024;
}

int machine_parse(const char *stat, const char *meminfo, struct machine_use *ret, struct error *err)
{
    enum { IDLE = 3, WAITING_FOR_IO = 4, COLUMNS = 7 };
    const char *line = after_key(stat, "cpu");
    int64_t ticks = 0;
    for (int column = 0; column < COLUMNS; column++) {
        int64_t count = next_count(&line);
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
    *ret = (struct machine_use){
        ticks * TICK_NS,
        total,
        {used, min64(used + max64(meminfo_bytes(meminfo, "Active(file):"), 0), total),
         unused < 0 ? used : max64(total - unused, 0)}};
    return 0;
}

int machine_read(const char *host_root, struct machine_use *ret, struct error *err)
{
    struct head stat, meminfo;
    if (!read_head(host_root, "/proc", "stat", &stat) ||
        !read_head(host_root, "/proc", "meminfo", &meminfo))
        return error_set(err, "stat or meminfo in %s/proc: %s", host_root, strerror(errno));
    return machine_parse(stat.text, meminfo.text, ret, err);
}
