#include "core/settings_table.h"

#include <assert.h>

#include "core/module.h"

static bool is_name_or_empty(const char *text)
{
    return !*text || text_is_name(text);
}

/* Two kube-schedulers with one profile would both bind its pods. */
static bool is_other_scheduler(const char *text)
{
    return text_is_name(text) && !streq(text, "default-scheduler");
}

#define SETTINGS_STRUCT settings

static const struct setting rows[] = {
    {SETTING("schedulerName", TEXT, scheduler_name, "kerf-scheduler"),
     VALID(text_is_name, "a name")},
    {SETTING("otherSchedulerNames", LIST, other_schedulers, ""),
     VALID(is_other_scheduler, "the name of a scheduler other than default-scheduler")},
    {SETTING("forceOverwriteDefaultScheduler", BOOL, take_default_scheduler, "true")},
    {SETTING("runtimeClassName", TEXT, runtime_class, ""), VALID(is_name_or_empty, "a name")},
    {SETTING("nodeSchedulerPolicy", TEXT, node_policy, "least-waste"),
     .choices = "least-waste, binpack, spread"},
    {SETTING("gpuSchedulerPolicy", LIST, card_policy, "least-waste"),
     .choices = "least-waste, binpack, spread, topology-aware, mutex, numa"},
    {SETTING("holdRoomAfterSeconds", REAL, hold_room_after, "300"), RANGE(0, 1e7)},
    {SETTING("holdRoomTimeoutSeconds", REAL, hold_room_timeout, "3600"), RANGE(1, 1e7)},
    {SETTING("holdRoomNodesPercent", REAL, hold_room_percent, "3"), RANGE(0, 100)},
    {SETTING("batchWindowIdleSeconds", REAL, batch_idle, "1"), RANGE(0.01, 3600)},
    {SETTING("batchWindowTimeoutSeconds", REAL, batch_timeout, "5"), RANGE(0.01, 3600)},
    {SETTING("evictPodsWith", LIST, evict_pods_with, ""), PER_NODE,
     .choices = "LimiterNotAtWork, OverBooking, CardLost, MpsDaemonRestarted"},
    {0},
};

const struct settings_table core_settings_table = {.rows = rows};

const struct settings_table *settings_main_table(void)
{
    for_each_module (module)
        if (module->settings && module->settings->section)
            return module->settings;
    assert(!"no module names the section of the settings");
    return NULL;
}

bool setting_next(struct setting_walk *walk)
{
    if (walk->table) {
        walk->row++;
    } else {
        walk->table = &core_settings_table;
        walk->row = walk->table->rows;
    }
    while (!walk->row->key && modules[walk->next_module]) {
        const struct settings_table *table = modules[walk->next_module++]->settings;
        if (table) {
            walk->table = table;
            walk->row = table->rows;
        }
    }
    return walk->row->key;
}

void *setting_place(struct settings *settings, const struct setting_walk *walk)
{
    char *base = (char *)settings;
    if (walk->table->state)
        base = states_need(&settings->states, walk->table->state);
    return base + walk->row->offset;
}
