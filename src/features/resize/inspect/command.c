#include "features/resize/inspect/command.h"

#include <stdio.h>

#include "base/duration.h"
#include "features/resize/model/forms.h"
#include "features/resize/model/names.h"
#include "inspect/command_line.h"
#include "vendor/nvidia/public/names.h"
#include "vendor/nvidia/public/stored_forms.h"

enum { FIRST_POLL_MS = 25, LONGEST_POLL_MS = 1000 };

/* Static, since its connections last as long as the process. */
static struct cluster cluster;
static struct cluster_options options;

struct resize_flags {
    const char *container, *memory, *cores, *timeout;
};

/* Finds the container, and what it has booked, so that no flag need repeat what stays. */
static int read_share(const json_t *pod, const char *name, struct resize_request *ret,
                      struct error *err)
{
    const char *text = json_text_at(pod, "metadata", "annotations", POD_DEVICES_ALLOCATED);
    AUTO(device_allocations) booking = {0};
    if (!streq(json_text_at(pod, "status", "phase"), "Running"))
        return error_set(err, "the pod is not running");
    if (!text)
        return error_set(err, "the pod has no share; a slice or a claim cannot be resized");
    if (device_allocations_decode(&booking, text, err) < 0)
        return error_wrap(err, POD_DEVICES_ALLOCATED);
    AUTO(buf) names = {0};
    size_t count = 0;
    for (struct container_walk walk = {.spec = json_at(pod, "spec")}; container_next(&walk);) {
        size_t at = 0;
        while (at < booking.count && booking.items[at].position != walk.position)
            at++;
        if (at == booking.count || walk.kind == CONTAINER_INIT || !text_is_name(walk.name))
            continue;
        buf_join(&names, ", ", walk.name);
        if (name && !streq(name, walk.name))
            continue;
        count++;
        ret->memory = booking.items[at].memory;
        snprintf(ret->container, sizeof ret->container, "%s", walk.name);
    }
    if (count != 1)
        return error_set(err, "give --container one of those with a share: %s", buf_text(&names));
    return 0;
}

/* The caller frees it. */
static char *make_request(const json_t *pod, const struct resize_flags *flags, struct error *err)
{
    struct resize_request request = {0};
    if (read_share(pod, flags->container, &request, err) < 0)
        return NULL;
    AUTO_FREE char *booked = xprintf("%d", request.memory);
    AUTO_FREE char *text = xprintf("%s=%s%s%s", request.container, text_or(flags->memory, booked),
                                   flags->cores ? "," : "", text_or(flags->cores, ""));
    if (resize_request_parse(text, &request, err) < 0)
        return NULL;
    return resize_request_encode(&request);
}

static bool is_being_resized(const json_t *pod)
{
    const json_t *annotations = json_at(pod, "metadata", "annotations");
    return json_at(annotations, POD_RESIZE) || json_at(annotations, POD_RESIZING);
}

/* Gets the pod until it has no request and no order. Takes `pod`, and returns the last version. */
static json_t *await_quiet(json_t *pod, const char *path, int64_t deadline, struct error *err)
{
    AUTO_JSON *first = json_incref(pod);
    for (int64_t pause = FIRST_POLL_MS; pod && is_being_resized(pod);
         pause = min64(pause * 5 / 4, LONGEST_POLL_MS)) {
        bool is_booked = json_at(pod, "metadata", "annotations", POD_RESIZING);
        json_decref(pod);
        if (now_ms() >= deadline) {
            error_write(err, "%s has not answered yet, and the request stands; see `kerf doctor`",
                        is_booked ? "the node's agent" : "control");
            return NULL;
        }
        cluster_wait(pause);
        pod = cluster_call(&cluster, "GET", path, NULL, NULL, err);
    }
    if (!pod || json_equal(json_at(pod, "metadata", "uid"), json_at(first, "metadata", "uid")))
        return pod;
    json_decref(pod);
    error_write(err, "the pod was deleted meanwhile");
    return NULL;
}

/* Returns the status that answers the request. The caller owns it. */
static json_t *read_outcome(const json_t *pod, const char *request, struct error *err)
{
    const char *text = text_or(json_text_at(pod, "metadata", "annotations", POD_RESIZE_STATUS), "");
    AUTO_JSON *status = json_read(text, strlen(text), NULL, err);
    if (streq(json_text_at(status, "request"), request) && json_text_at(status, "message"))
        return json_pack("{sO sO ss sO* sO}", "namespace", json_at(pod, "metadata", "namespace"),
                         "pod", json_at(pod, "metadata", "name"), "request", request, "result",
                         json_at(status, "result"), "message", json_at(status, "message"));
    error_write(err, "somebody replaced or removed the request; see the pod's events");
    return NULL;
}

static void print_outcome(const json_t *outcome, UNUSED bool colour, struct buf *out)
{
    AUTO_FREE char *line = xprintf("%s/%s: %s", json_text_at(outcome, "namespace"),
                                   json_text_at(outcome, "pod"), json_text_at(outcome, "message"));
    text_make_printable(line);
    buf_printf(out, "%s\n", line);
}

/* The old status goes, so that it cannot be taken for the answer. The UID is a precondition. */
static int resize(const json_t *pod, const char *request, int32_t seconds, struct error *err)
{
    AUTO_FREE char *path =
        xprintf("/api/v1/namespaces/%s/pods/%s", json_text_at(pod, "metadata", "namespace"),
                json_text_at(pod, "metadata", "name"));
    json_t *patch =
        json_pack("{s{sO* s{ss sn}}}", "metadata", "uid", json_at(pod, "metadata", "uid"),
                  "annotations", POD_RESIZE, request, POD_RESIZE_STATUS);
    json_t *asked = cluster_call(&cluster, "PATCH", path, patch, NULL, err);
    AUTO_JSON *answered = await_quiet(asked, path, now_ms() + seconds * INT64_C(1000), err);
    AUTO_JSON *outcome = answered ? read_outcome(answered, request, err) : NULL;
    if (!outcome)
        return -1;
    bool is_done = streq(json_text_at(outcome, "result"), RESULT_DONE);
    if ((is_done || streq(options.output, "json")) &&
        show_report(&options, json_incref(outcome), print_outcome, false, err) < 0)
        return -1;
    if (is_done)
        return 0;
    error_write(err, "refused: %s", json_text_at(outcome, "message"));
    text_make_printable(err->text);
    return -1;
}

static int command_resize(int argc, char **argv, struct error *err)
{
    const char *operand = NULL;
    struct resize_flags given = {.timeout = "30s"};
    const struct flag flags[] = {
        {"memory", "MIB", "the new memory on each of its cards", &given.memory, NULL},
        {"cores", "PERCENT", "the new compute on each of its cards", &given.cores, NULL},
        {"container", "NAME", "needed if several containers have a share", &given.container, NULL},
        {"c", "NAME", NULL, &given.container, NULL},
        {"timeout", "TIME", "how long to wait for the outcome", &given.timeout, NULL},
        {0}};
    const struct usage usage = {
        "resize POD",
        "Changes the share of a running container, with no restart, and waits for the outcome.\n"
        "It grows only into free room on its own cards, and shrinks only down to what it uses.",
        "  kerf resize notebook --memory 8000\n"
        "  kerf resize ml/train-0 -c worker --memory 4000 --cores 25\n",
        flags};
    int result = read_arguments(&options, usage, argc, argv, &operand, err);
    if (result)
        return result;
    int32_t seconds;
    if (!operand || !(given.memory || given.cores))
        return error_set(err, "name a pod, and give --memory or --cores; see kerf resize --help");
    if (!duration_parse(text_or(given.timeout, ""), &seconds))
        return error_set(err, "--timeout: must be a time such as 30s or 2m");
    AUTO_JSON *pod = open_with_pod(&cluster, &options, operand, err);
    AUTO_FREE char *request = pod ? make_request(pod, &given, err) : NULL;
    if (!request)
        return -1;
    return resize(pod, request, seconds, err);
}

const struct command resize_commands[] = {
    {"resize", "change the share of a running container", command_resize},
    {0},
};
