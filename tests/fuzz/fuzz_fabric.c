#include "fabric/protocol.h"
#include "fuzz.h"
#include "plan/attach.h"
#include "plan/spread.h"

/* The input is a service: its resources by path. Each write is accepted, and changes nothing. */
static void talk_to(const json_t *service, enum errand_kind kind)
{
    AUTO(errand) errand = {kind, xstrdup("n"), .model = xstrdup("T4")};
    strings_add(&errand.blocks, "/b");
    AUTO(talk) talk = {&errand, json_object(), .systems = json_object()};
    for (redfish_next(&talk); talk.next.method; redfish_next(&talk)) {
        assert(*talk.next.path == '/');
        const json_t *resource = json_at(service, talk.next.path);
        AUTO_FREE char *text = json_is_object(resource) ? json_write(resource) : xstrdup("");
        struct buf body = {text, strlen(text), 0};
        if (!talk_hear(&talk, resource ? 200 : 404, NULL, &body, NULL))
            return;
    }
}

/* The input is a Node and a request, each with what it embeds. */
static void serve(const json_t *node, const json_t *request, bool names_cards)
{
    AUTO(berth) berth = {0};
    berth_read(&berth, node, fuzz_settings(), "a=b");
    if (!berth.name)
        return;
    AUTO(claim) claim;
    AUTO(recall) recall;
    AUTO(move) move = {0};
    AUTO(progress) progress = {0};
    claim_read(&claim, "ns/r", request, &berth);
    recall_start(&recall);
    const struct scene scene = {&berth,      &(struct node){0},
                                &recall,     &claim,
                                1,           &(struct strings){0},
                                names_cards, 100000,
                                1000,        1000,
                                1000};
    attach_plan(&scene, &move);
    attach_progress(&scene, &claim, &progress);
    json_decref(claim_status(&claim, request, &progress));
    AUTO_JSON *patch = berth_patch(&berth, &move.next);
    AUTO(journal) again = {0};
    struct error err;
    assert(journal_decode(&again, json_text_at(patch, "metadata", "annotations", NODE_JOURNAL),
                          &err) == 0);
}

static char *make_name(void)
{
    return xstrdup("new");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    describe_failure(500, &(struct buf){(char *)data, size, 0}, &err);
    AUTO_JSON *input = json_read((const char *)data, size, NULL, &err);
    for (int kind = ERRAND_CHOOSE; input && kind <= ERRAND_CHECK; kind++)
        talk_to(input, kind);
    const json_t *request = json_at(input, "request");
    serve(json_at(input, "node"), request, size % 2);
    const struct spread_node node = {.berth = &(struct berth){.name = (char *)"n"}};
    json_decref(spread_plan(
        &(struct spread){request, NULL, json_at(input, "children"), &node, 1, make_name, NULL}));
    demand_check(request, input, &err);
    return 0;
}
