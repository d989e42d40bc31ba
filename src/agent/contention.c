/* Keeps each container's contention file, from which its limiter learns whether to hold back. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "agent/store.h"
#include "agent/usage.h"
#include "base/file.h"
#include "base/log.h"
#include "net/loop.h"

/* A file expires, so that a container is neither let off nor held back for good by a dead agent. */
enum { VALID_SECONDS = 30, RENEW_MS = 10000 };

struct notices {
    struct usage_watch *usage;
    struct strings paths, texts;
};

/* A loan's file lasts only seconds, and without it the loan stands still. */
enum { LOAN_VALID_SECONDS = 3, LOAN_RENEW_MS = 700, LOAN_BLIND_MS = 1500 };

/* A less urgent rival does not count, since it is the one that gives way. */
static enum contention judge(const struct card_usage *usage, const struct tenant *tenant)
{
    int64_t now = now_ms();
    if (tenant->loan &&
        (!lull_lets_loans_run(&usage->lull, now) || now - usage->sampled_at > LOAN_BLIND_MS))
        return CONTENTION_OUTRANKED;
    bool shared = usage->knows_loads ? usage->outside_load > 0 : usage->outside_bytes > 0;
    for (size_t i = 0; i < usage->n_tenants; i++) {
        const struct tenant *rival = &usage->tenants[i];
        if (rival == tenant || rival->loan != tenant->loan || (usage->knows_loads && !rival->load))
            continue;
        /* Containers of one pod may wait for each other, so neither stops the other. */
        if (rival->load && rival->priority < tenant->priority && !streq(rival->uid, tenant->uid))
            return CONTENTION_OUTRANKED;
        shared |= !usage->knows_loads || rival->priority <= tenant->priority;
    }
    return shared ? CONTENTION_SHARED : CONTENTION_ALONE;
}

/* Adds a line for each card that the container is on. True if its file needs writing. */
static bool describe(const struct agent *agent, const struct pod *pod,
                     const struct request *request, struct buf *lines)
{
    bool due = false;
    for (size_t i = 0; i < pod->grants.count; i++) {
        const struct grant *grant = &pod->grants.items[i];
        const struct card_usage *usage = usage_of_card(agent, grant->uuid);
        struct tenant *tenant = usage_find_tenant(usage, pod->uid, request->container);
        if (!tenant || grant->position != request->position)
            continue;
        enum contention contention = judge(usage, tenant);
        buf_printf(lines, "card %s %s\n", grant->uuid, contention_name(contention));
        due |= !tenant->told_at || tenant->told != contention ||
               now_ms() - tenant->told_at > (pod->loan ? LOAN_RENEW_MS : RENEW_MS);
        if (due) {
            tenant->told = contention;
            tenant->told_at = now_ms();
        }
    }
    return due;
}

static void consider(const struct agent *agent, const struct pod *pod,
                     const struct request *request, struct notices *notices)
{
    AUTO(buf) lines = {0};
    if (!describe(agent, pod, request, &lines))
        return;
    AUTO_FREE char *folder =
        store_container_folder(agent->options.state_dir, pod->uid, request->container);
    AUTO_FREE char *path = path_join(folder, "grant/contention");
    AUTO_FREE char *text = xprintf(
        "version 1\nuntil %lld\n%s",
        (long long)time(NULL) + (pod->loan ? LOAN_VALID_SECONDS : VALID_SECONDS), buf_text(&lines));
    strings_add(&notices->paths, path);
    strings_add(&notices->texts, text);
}

/* No sync: on a busy disk it would keep a loan running, and the file is of no use after a crash. */
static bool replace_quickly(const char *path, const char *text)
{
    AUTO_FREE char *draft = xprintf("%s.new", path);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0644);
    if (fd < 0)
        return false;
    bool good = write(fd, text, strlen(text)) == (ssize_t)strlen(text) && fchmod(fd, 0644) == 0;
    close(fd);
    return good && rename(draft, path) == 0;
}

static void write_notices(void *arg)
{
    const struct notices *notices = arg;
    for (size_t i = 0; i < notices->paths.count; i++) {
        const char *path = notices->paths.items[i], *text = notices->texts.items[i];
        AUTO_FREE char *folder = path_folder(path);
        /* There is no folder for a container that another device plugin started. */
        if (file_exists(folder) && !replace_quickly(path, text))
            log_warn("cannot tell a container of its neighbours: %s: %s", path, strerror(errno));
    }
}

static void notices_written(void *arg)
{
    struct notices *notices = arg;
    notices->usage->telling = false;
    strings_done(&notices->paths);
    strings_done(&notices->texts);
    free(notices);
}

void contention_tell(struct agent *agent)
{
    if (agent->usage->telling)
        return;
    struct notices *notices = NEW(notices);
    notices->usage = agent->usage;
    agent->usage->telling = true;
    for (const struct resident *resident = agent->residents; resident; resident = resident->hh.next)
        for (size_t i = 0; i < resident->pod->n_requests; i++)
            consider(agent, resident->pod, &resident->pod->requests[i], notices);
    if (notices->paths.count)
        loop_offload(write_notices, notices_written, NULL, 0, notices);
    else
        notices_written(notices);
}
