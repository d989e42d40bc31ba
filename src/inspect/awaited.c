#include "inspect/awaited.h"

#include "net/loop.h"

struct awaited_reply {
    bool done;
    int status;
    json_t *object;
    struct error *err;
};

static void on_answer(void *arg, const struct kube_reply *reply)
{
    struct awaited_reply *answer = arg;
    answer->done = true;
    answer->status = reply->status;
    *answer->err = reply->why;
    if (reply->ok)
        answer->object =
            json_read_stored(buf_text(reply->body), reply->body->length, NULL, answer->err);
}

json_t *awaited_call(struct kube *kube, const char *method, const char *path, json_t *body,
                     int *ret_status, struct error *err)
{
    struct awaited_reply answer = {.err = err};
    kube_write(kube, method, path, body, on_answer, &answer);
    while (!answer.done)
        event_base_loop(loop_base(), EVLOOP_ONCE);
    if (ret_status)
        *ret_status = answer.status;
    return answer.object;
}

struct awaited_items {
    json_item_fn *item;
    void *arg;
    bool done, ok;
};

static void on_item(void *arg, json_t *object)
{
    const struct awaited_items *listing = arg;
    listing->item(listing->arg, object);
}

static void on_list_end(void *arg, const struct kube_list_end *end)
{
    struct awaited_items *listing = arg;
    listing->done = true;
    listing->ok = end->reply.ok || end->reply.status == 404; /* a kind with no CRD is empty */
}

bool awaited_list(struct kube *kube, struct kube_query query, json_item_fn *item, void *arg)
{
    struct awaited_items listing = {.item = item, .arg = arg};
    kube_list(kube, &query, on_item, on_list_end, &listing);
    while (!listing.done)
        event_base_loop(loop_base(), EVLOOP_ONCE);
    return listing.ok;
}
