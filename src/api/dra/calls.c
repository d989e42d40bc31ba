#include "api/dra/calls_internal.h"

#include "base/text.h"

/* A call of NodePrepareResources that has not been answered yet. */
struct prepare_call {
    const struct dra_handler *handler;
    struct grpc_call *grpc;
    Dra__PreparedClaims *reply;
    size_t n_unfinished;
    bool is_abandoned;
};

struct dra_answer {
    struct prepare_call *call;
    struct claim_ref claim;
    Dra__Prepared *result; /* in the call's reply */
};

/* Protobuf refuses text that is not UTF-8, and kubelet would then drop the whole reply. */
static char *error_text(const char *failure)
{
    char *text = xprintf("kerf: %s", failure);
    text_make_printable(text);
    return text;
}

void dra_answer_add_device(struct dra_answer *answer, const char *request, const char *device,
                           const char *cdi_name)
{
    Dra__Device *message = grpc_message_new(&dra__device__descriptor);
    /* A container names a request, never one of its alternatives. */
    *APPEND(message->requests, message->n_requests) = xstrndup(request, strcspn(request, "/"));
    *APPEND(message->cdi_names, message->n_cdi_names) = xstrdup(cdi_name);
    message->pool_name = xstrdup(answer->call->handler->node);
    message->name = xstrdup(device);
    *APPEND(answer->result->devices, answer->result->n_devices) = message;
}

bool dra_answer_is_awaited(const struct dra_answer *answer)
{
    return !answer->call->is_abandoned;
}

static void count_finished(struct prepare_call *call)
{
    if (--call->n_unfinished)
        return;
    grpc_reply(call->grpc, &call->reply->base);
    dra__prepared_claims__free_unpacked(call->reply, NULL);
    free(call);
}

void dra_answer_finish(struct dra_answer *answer, const char *failure)
{
    if (failure)
        answer->result->error = error_text(failure);
    count_finished(answer->call);
    free(answer);
}

static void mark_abandoned(void *arg, UNUSED struct grpc_call *grpc)
{
    struct prepare_call *call = arg;
    call->is_abandoned = true;
}

static void prepare_claim(struct prepare_call *call, const Dra__Claim *claim)
{
    Dra__PreparedEntry *entry = grpc_message_new(&dra__prepared_entry__descriptor);
    entry->uid = xstrdup(claim->uid);
    entry->result = grpc_message_new(&dra__prepared__descriptor);
    *APPEND(call->reply->claims, call->reply->n_claims) = entry;
    if (!text_is_name(claim->namespace_) || !text_is_name(claim->name) ||
        !text_is_name(claim->uid)) {
        entry->result->error = error_text("the claim's namespace, name or UID is malformed");
        return;
    }
    struct dra_answer *answer = NEW(dra_answer);
    *answer =
        (struct dra_answer){call, {claim->namespace_, claim->name, claim->uid}, entry->result};
    call->n_unfinished++;
    call->handler->prepare(call->handler->arg, &answer->claim, answer);
}

void dra_serve_prepare(const struct dra_handler *handler, struct grpc_call *grpc,
                       const Dra__Claims *request)
{
    struct prepare_call *call = NEW(prepare_call);
    /* The loop below counts as unfinished too, since the request ends with the call. */
    *call = (struct prepare_call){
        handler, grpc, grpc_message_new(&dra__prepared_claims__descriptor), .n_unfinished = 1};
    grpc_on_gone(grpc, mark_abandoned, call);
    for (size_t i = 0; i < request->n_claims; i++)
        prepare_claim(call, request->claims[i]);
    count_finished(call);
}

void dra_serve_unprepare(const struct dra_handler *handler, struct grpc_call *call,
                         const Dra__Claims *request)
{
    Dra__UnpreparedClaims *reply = grpc_message_new(&dra__unprepared_claims__descriptor);
    for (size_t i = 0; i < request->n_claims; i++) {
        Dra__UnpreparedEntry *entry = grpc_message_new(&dra__unprepared_entry__descriptor);
        entry->uid = xstrdup(request->claims[i]->uid);
        entry->result = grpc_message_new(&dra__unprepared__descriptor);
        struct error err;
        if (text_is_name(entry->uid) && handler->unprepare(handler->arg, entry->uid, &err) < 0)
            entry->result->error = error_text(err.text);
        *APPEND(reply->claims, reply->n_claims) = entry;
    }
    grpc_reply(call, &reply->base);
    dra__unprepared_claims__free_unpacked(reply, NULL);
}
