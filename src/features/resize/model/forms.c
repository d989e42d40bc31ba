#include "features/resize/model/forms.h"

#include <inttypes.h>

#include "base/duration.h"
#include "base/hash.h"
#include "features/resize/model/names.h"

enum { LONGEST_REQUEST = 100, USUAL_AFTER = 3600, USUAL_GRACE = 600 };

static const char *const action_names[N_RECLAIM_ACTIONS] = {"shrink", "evict"};

int resize_request_parse(const char *text, struct resize_request *ret, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *cores = copy, *container = strsep(&cores, "="), *memory = strsep(&cores, ",");
    if (!memory || strlen(text) >= LONGEST_REQUEST || text[strcspn(text, " \t\r\n\v\f")] ||
        !text_is_name(container) || strlen(container) >= sizeof ret->container)
        return error_set(err, "\"%.64s\" is not CONTAINER=MIB or CONTAINER=MIB,CORES", text);
    int64_t mib, percent = KEEP_CORES;
    if (!text_to_int(memory, 1, MAX_MEMORY, &mib))
        return error_set(err, "memory \"%.32s\" is not a plain number of MiB, from 1 to %d", memory,
                         MAX_MEMORY);
    if (cores && !text_to_int(cores, 0, ALL_CORES_OF_CARD, &percent))
        return error_set(err, "cores \"%.32s\" is not a percentage, from 0 to 100", cores);
    *ret = (struct resize_request){.memory = (int32_t)mib, .cores = (int32_t)percent};
    memcpy(ret->container, container, strlen(container) + 1);
    return 0;
}

char *resize_request_encode(const struct resize_request *request)
{
    if (request->cores == KEEP_CORES)
        return xprintf("%s=%d", request->container, request->memory);
    return xprintf("%s=%d,%d", request->container, request->memory, request->cores);
}

bool reclaim_notice_parse(const char *text, struct reclaim_notice *ret)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *what = copy, *given = strsep(&what, " "), *due = strsep(&what, " ");
    struct reclaim_notice notice = {.action = RECLAIM_EVICT};
    struct error ignored;
    if (!what || !text_to_int(given, 0, UINT32_MAX, &notice.given) ||
        !text_to_int(due, notice.given, UINT32_MAX, &notice.due))
        return false;
    if (!streq(what, action_names[RECLAIM_EVICT])) {
        notice.action = RECLAIM_SHRINK;
        if (resize_request_parse(what, &notice.size, &ignored) < 0)
            return false;
    }
    *ret = notice;
    return true;
}

char *reclaim_notice_encode(const struct reclaim_notice *notice)
{
    AUTO_FREE char *size = NULL;
    if (notice->action == RECLAIM_SHRINK)
        size = resize_request_encode(&notice->size);
    return xprintf("%" PRId64 " %" PRId64 " %s", notice->given, notice->due,
                   text_or(size, action_names[RECLAIM_EVICT]));
}

static int read_time(const json_t *annotations, const char *key, int32_t *value, struct error *err)
{
    const char *text = json_text_at(annotations, key);
    if (text && (!duration_parse(text, value) || *value < 1))
        return error_set(err, "%s: \"%.32s\" is not a time from 1s to 277h, such as 1h30m", key,
                         text);
    return 0;
}

int reclaim_policy_read(const json_t *annotations, struct reclaim_policy *ret, struct error *err)
{
    struct reclaim_policy policy = {.after = USUAL_AFTER, .grace = USUAL_GRACE};
    *ret = (struct reclaim_policy){0};
    AUTO(strings) words = {0};
    strings_split(&words, json_text_at(annotations, NAMESPACE_RECLAIM));
    for (size_t i = 0; i < words.count; i++) {
        size_t action = 0;
        while (action < N_RECLAIM_ACTIONS && !streq(words.items[i], action_names[action]))
            action++;
        if (action == N_RECLAIM_ACTIONS)
            return error_set(err, NAMESPACE_RECLAIM ": \"%.32s\" is neither shrink nor evict",
                             words.items[i]);
        policy.allows[action] = true;
    }
    if (read_time(annotations, NAMESPACE_RECLAIM_AFTER, &policy.after, err) < 0 ||
        read_time(annotations, NAMESPACE_RECLAIM_GRACE, &policy.grace, err) < 0)
        return -1;
    *ret = policy;
    return 0;
}

static void free_text(void *text)
{
    free(*(char **)text);
}

static const struct state_type request_type = {.size = sizeof(char *), .done = free_text};
static const struct state_type status_type = {.size = sizeof(uint64_t)};
static const struct state_type notice_type = {.size = sizeof(struct reclaim_notice)};

static void read_pod(struct pod *pod, const json_t *object, UNUSED const struct settings *settings)
{
    const json_t *annotations = json_at(object, "metadata", "annotations");
    if (!pod->node || !annotations)
        return;
    const char *text = json_text_at(annotations, POD_RESIZE);
    if (text)
        *(char **)states_need(&pod->states, &request_type) =
            xstrndup(text, strnlen(text, LONGEST_REQUEST));
    if ((text = json_text_at(annotations, POD_RESIZE_STATUS)))
        *(uint64_t *)states_need(&pod->states, &status_type) = hash_text(0, text);
    struct reclaim_notice notice;
    if ((text = json_text_at(annotations, POD_RECLAIM_NOTICE)) &&
        reclaim_notice_parse(text, &notice))
        *(struct reclaim_notice *)states_need(&pod->states, &notice_type) = notice;
}

const struct ledger_hooks resize_ledger_hooks = {
    .allocation_keys = (const char *const[]){POD_RESIZE_STATUS, POD_RECLAIM_NOTICE, NULL},
    .read_pod = read_pod,
};

const char *pod_resize_request(const struct pod *pod)
{
    char *const *text = states_find(&pod->states, &request_type);
    if (!text)
        return NULL;
    return *text;
}

const struct reclaim_notice *pod_reclaim_notice(const struct pod *pod)
{
    return states_find(&pod->states, &notice_type);
}

bool pod_has_resize_status(const struct pod *pod, const char *text)
{
    const uint64_t *hash = states_find(&pod->states, &status_type);
    return hash && *hash == hash_text(0, text);
}
