/* Keeps each container's contention file, from which its limiter learns whether to hold back. */
#include <time.h>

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

/* A less urgent rival does not count, since it is the one that gives way. */
static enum contention judge(const struct card_usage *usage, const struct tenant *tenant)
{
    if (!usage->knows_loads)
        return usage->n_tenants > 1 || usage->outside_bytes ? CONTENTION_SHARED : CONTENTION_ALONE;
    bool shared = usage->outside_load > 0;
    for (size_t i = 0; i < usage->n_tenants; i++) {
        const struct tenant *rival = &usage->tenants[i];
        if (rival == tenant || !rival->load)
            continue;
        /* Containers of one pod may wait for each other, so neither stops the other. */
        if (rival->priority < tenant->priority && !streq(rival->uid, tenant->uid))
            return CONTENTION_OUTRANKED;
        shared |= rival->priority <= tenant->priority;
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
        due |=
            !tenant->told_at || tenant->told != contention || now_ms() - tenant->told_at > RENEW_MS;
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
    AUTO_FREE char *text = xprintf("version 1\nuntil %lld\n%s",
                                   (long long)time(NULL) + VALID_SECONDS, buf_text(&lines));
    strings_add(&notices->paths, path);
    strings_add(&notices->texts, text);
}

static void write_notices(void *arg)
{
    const struct notices *notices = arg;
    for (size_t i = 0; i < notices->paths.count; i++) {
        const char *path = notices->paths.items[i], *text = notices->texts.items[i];
        AUTO_FREE char *folder = path_folder(path);
        struct error err;
        /* There is no folder for a container that another device plugin started. */
        if (file_exists(folder) && file_replace(path, text, strlen(text), 0644, &err) < 0)
            log_warn("cannot tell a container of its neighbours: %s", err.text);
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
