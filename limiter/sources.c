#include "sources.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "log.h"
#include "os.h"

#define DEFAULT_USAGE_PATH "/tmp/cudevshr.cache"

enum {
    MAX_REPORT_BYTES = 1 << 17,
    FOLDER_SIZE = sizeof CONTAINER_CLAIMS_FOLDER + NAME_MAX + 1,
    PATH_SIZE = FOLDER_SIZE + 32,
};

/* Gives the source's card at `position` an account, at the end of the budget of card `card`. */
static bool add_account(struct sources *sources, struct source *source, unsigned position,
                        unsigned card, uint64_t limit)
{
    if (sources->n_accounts == MAX_SOURCES)
        return false;
    struct account **end = &sources->budgets[card];
    while (*end)
        end = &(*end)->next;
    *end = &sources->accounts[sources->n_accounts++];
    **end = (struct account){.map = &source->map,
                             .usage = &source->map.file->cards[position],
                             .position = position,
                             .limit = limit};
    source->cards |= 1U << card;
    return true;
}

static const char *path_in(const char *folder, const char *name, char path[PATH_SIZE])
{
    snprintf(path, PATH_SIZE, "%s/%s", folder, name);
    return path;
}

static bool add_cards(struct sources *sources, struct source *source, const struct allocation *own)
{
    if (source == sources->items)
        sources->allocation = *own;
    else if (!allocation_add(&sources->allocation, own))
        return false;
    for (unsigned i = 0; i < own->n_cards; i++) {
        int card = allocation_find(&sources->allocation, own->cards[i].uuid);
        if (!add_account(sources, source, i, (unsigned)card, own->cards[i].bytes))
            return false;
    }
    return true;
}

/* `text` is that of the limits file in `folder`. */
static bool add_folder(struct sources *sources, const char *folder, const char *text)
{
    char path[PATH_SIZE];
    struct allocation own;
    unsigned bad_line = allocation_parse(text, &own);
    if (bad_line) {
        log_at(LOG_ERROR, "%s/grant/limits: line %u is malformed", folder, bad_line);
        return false;
    }
    struct source *source = &sources->items[sources->count++];
    const char *problem = usage_map_open(&source->map, path_in(folder, "usage", path));
    if (problem) {
        log_at(LOG_ERROR, "cannot use %s: %s", path, problem);
        return false;
    }
    if (!add_cards(sources, source, &own)) {
        log_at(LOG_ERROR, "%s: a container can have at most %d cards", folder, USAGE_CARDS);
        return false;
    }
    source->is_loan = own.priority == LAST_PRIORITY;
    source->contention_path = strdup(path_in(folder, "grant/contention", path));
    source->processes_path = strdup(path_in(folder, "grant/processes", path));
    return source->contention_path && source->processes_path;
}

static bool add_claim(struct sources *sources, const char *name)
{
    char folder[FOLDER_SIZE], path[PATH_SIZE], text[4096];
    snprintf(folder, sizeof folder, CONTAINER_CLAIMS_FOLDER "/%s", name);
    if (sources->count == MAX_SOURCES) {
        log_at(LOG_ERROR, "%s: a container's claims can have at most %d devices", folder,
               MAX_SOURCES);
        return false;
    }
    if (os_read_text(path_in(folder, "grant/limits", path), text, sizeof text))
        return add_folder(sources, folder, text);
    log_at(LOG_ERROR, "cannot read %s: %s", path, strerror(errno));
    return false;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* All processes must put a card's accounts in the same order, whatever their locales. */
static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static enum sources_outcome open_claims(struct sources *sources)
{
    struct dirent **entries;
    int count = scandir(CONTAINER_CLAIMS_FOLDER, &entries, is_visible, by_name);
    if (count < 0 && errno == ENOENT)
        return SOURCES_NONE;
    if (count < 0) {
        log_at(LOG_ERROR, "cannot read %s: %s", CONTAINER_CLAIMS_FOLDER, strerror(errno));
        return SOURCES_BROKEN;
    }
    enum sources_outcome outcome = count ? SOURCES_READ : SOURCES_NONE;
    for (int i = 0; i < count; i++) {
        if (outcome == SOURCES_READ && !add_claim(sources, entries[i]->d_name))
            outcome = SOURCES_BROKEN;
        free(entries[i]);
    }
    free(entries);
    return outcome;
}

static enum sources_outcome open_environment(struct sources *sources)
{
    if (!allocation_from_environment(getenv, &sources->allocation))
        return SOURCES_NONE;
    const char *path = secure_getenv("CUDA_DEVICE_MEMORY_SHARED_CACHE");
    if (!path || !*path)
        path = DEFAULT_USAGE_PATH;
    struct source *source = &sources->items[sources->count++];
    const char *problem = usage_map_open(&source->map, path);
    if (problem)
        log_at(LOG_ERROR, "cannot use %s: %s; the limits apply to this process alone", path,
               problem);
    if (problem && !usage_map_open_private(&source->map))
        return SOURCES_BROKEN;
    for (unsigned i = 0; i < sources->allocation.n_cards; i++)
        add_account(sources, source, i, i, sources->allocation.cards[i].bytes);
    return SOURCES_READ;
}

enum sources_outcome sources_open(struct sources *sources)
{
    char text[4096];
    if (os_read_text(CONTAINER_LIMITS_FILE, text, sizeof text))
        return add_folder(sources, CONTAINER_FOLDER, text) ? SOURCES_READ : SOURCES_BROKEN;
    int cause = errno;
    if (cause == ENOENT) {
        enum sources_outcome outcome = open_claims(sources);
        if (outcome == SOURCES_NONE)
            outcome = open_environment(sources);
        /* The folder shows that an agent gave this container limits, so to have none is a fault. */
        if (outcome != SOURCES_NONE || access(CONTAINER_ALLOCATION_FILE, F_OK) < 0)
            return outcome;
    }
    log_at(LOG_ERROR, "cannot read %s: %s", CONTAINER_LIMITS_FILE, strerror(cause));
    return SOURCES_BROKEN;
}

static void read_one_contention(const struct sources *sources, const struct source *source,
                                enum contention cards[USAGE_CARDS])
{
    /* Unless the agent says otherwise, a loan must assume that the card's owner is waiting. */
    enum contention assumed = source->is_loan ? CONTENTION_OUTRANKED : CONTENTION_SHARED;
    for (unsigned i = 0; i < USAGE_CARDS; i++)
        cards[i] = assumed;
    char text[2048];
    if (source->contention_path && os_read_text(source->contention_path, text, sizeof text))
        contention_parse(text, &sources->allocation, os_clock(CLOCK_REALTIME) / SECOND, cards);
}

void sources_read_contention(const struct sources *sources, enum contention cards[USAGE_CARDS])
{
    for (unsigned i = 0; i < USAGE_CARDS; i++)
        cards[i] = CONTENTION_ALONE;
    for (unsigned s = 0; s < sources->count; s++) {
        enum contention own[USAGE_CARDS];
        read_one_contention(sources, &sources->items[s], own);
        for (uint32_t bits = sources->items[s].cards; bits; bits &= bits - 1) {
            int card = __builtin_ctz(bits);
            cards[card] = contention_worse(cards[card], own[card]);
        }
    }
}

bool sources_read_report(const struct sources *sources, unsigned card,
                         struct process_report *report)
{
    if (!sources_are_agents(sources))
        return false;
    char *text = malloc(MAX_REPORT_BYTES), pid_namespace[32] = "";
    if (readlink("/proc/self/ns/pid", pid_namespace, sizeof pid_namespace - 1) < 0)
        *pid_namespace = '\0';
    bool found = false;
    for (unsigned s = 0; text && !found && s < sources->count; s++)
        found = sources->items[s].cards >> card & 1 &&
                os_read_text(sources->items[s].processes_path, text, MAX_REPORT_BYTES) &&
                report_parse(text, sources->allocation.cards[card].uuid, (unsigned)getpid(),
                             pid_namespace, report);
    free(text);
    return found;
}
