/*
 * The input is the replies of FTI's or NEC's servers and of the API server, one to a line, in the
 * order in which they are asked for. A line may start with an HTTP status.
 */
#include "features/fabric/client/client.h"
#include "features/fabric/client/secrets.h"
#include "fuzz.h"

#define SECRET "hunter2"

static void check_result(const struct fabric_operation *operation)
{
    assert(!strstr(operation->why.text, SECRET));
    const char *block;
    json_t *finding;
    json_object_foreach (operation->findings, block, finding) {
        assert(json_is_string(finding));
        assert(fabric_id_is_valid(block) || (operation->kind == FABRIC_OP_CHOOSE && !*block));
        assert(operation->kind != FABRIC_OP_CHECK || !strstr(json_string_value(finding), SECRET));
    }
    assert(operation->kind != FABRIC_OP_ATTACH || operation->outcome != FABRIC_DONE ||
           json_object_size(operation->findings) == 1);
}

static void run_against(const char *lines, fabric_back_end_fn *next,
                        enum fabric_operation_kind kind, bool untried)
{
    AUTO(fabric_operation)
    operation = {kind, xstrdup("n"), .requester = xstrdup("pool:T4"), .model = xstrdup("T4"),
                 .untried = untried};
    if (kind != FABRIC_OP_ATTACH || next == nec_next)
        strings_add(&operation.blocks, "b");
    strings_add(&operation.attempt.known, "m");
    AUTO(fabric_exchange)
    exchange = {&operation, json_object(), json_object(),
                .fti = {"t", next == fti_cm_next ? "c" : ""}};
    secrets_add(&exchange.secrets, SECRET);
    bool goes_on = true;
    while (goes_on) {
        next(&exchange);
        if (!exchange.next.method) {
            goes_on = fabric_exchange_resume(&exchange);
            continue;
        }
        assert(redfish_path_is_local(exchange.next.path));
        assert(streq(exchange.next.method, "GET") || exchange.next.body);
        char *rest;
        long status = strtol(lines, &rest, 10);
        if (rest == lines || status < 0 || status > 599)
            status = *lines ? 200 : 0;
        struct buf body = {rest, strcspn(rest, "\n"), 0};
        lines = rest + body.length + (rest[body.length] != '\0');
        fabric_exchange_sending(&exchange);
        goes_on = fabric_exchange_take_reply(&exchange, (int)status, "no reply", &body, NULL);
    }
    check_result(&operation);
    /* Every other write of an attach takes away a card that failed. */
    assert(kind != FABRIC_OP_ATTACH || exchange.writes <= untried + exchange.asked.count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static fabric_back_end_fn *const back_ends[] = {fti_cm_next, fti_fm_next, nec_next};
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    for (size_t i = 0; i < LENGTH(back_ends); i++) {
        for (int kind = FABRIC_OP_CHOOSE; kind <= FABRIC_OP_CHECK; kind++)
            run_against(text, back_ends[i], kind, false);
        run_against(text, back_ends[i], FABRIC_OP_ATTACH, true);
    }
    struct buf body = {text, strlen(text), 0};
    struct error err;
    int64_t renew_at = 0;
    AUTO_FREE char *token = token_read(&body, 1000000, &renew_at, &err);
    assert(!token || (renew_at > 1000000 && !strpbrk(token, " \r\n")));
    AUTO(fabric_client) fabric = {.provider.login = LOGIN_TOKEN};
    if (fabric_client_take_secret(&fabric, &body, &err) == 0)
        free(token_form(&fabric.credentials));
    return 0;
}
