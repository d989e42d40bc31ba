#include <stdio.h>

#include "cmd/drain/run.h"
#include "vendor/nvidia/public/names.h"

enum { MOST_CONFLICTS = 10 };

void drain_say(const struct drain_run *run, const char *format, ...)
{
    static const char *const endings[] = {[DRY_RUN_NONE] = "",
                                          [DRY_RUN_CLIENT] = " (dry run)",
                                          [DRY_RUN_SERVER] = " (server dry run)"};
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    text_make_printable(text);
    FILE *out = streq(run->options.output, "json") ? stderr : stdout;
    fprintf(out, "%s%s\n", text, endings[run->dry_run]);
    fflush(out);
}

static int read_cards(struct drain_run *run, const json_t *node, struct error *err)
{
    AUTO(ledger) ledger = {0};
    struct error fault = {{0}};
    bool is_malformed =
        ledger_read_node(&ledger, run->target.node, node, &run->cluster.settings, &fault) < 0;
    json_decref(run->cards);
    run->cards = drain_target_cards(&run->target, ledger_node(&ledger, run->target.node), err);
    if (!run->cards && is_malformed)
        return error_wrap(err, "%.200s", fault.text);
    if (!run->cards)
        return -1;
    return 0;
}

static void say_cards(const struct drain_run *run, const char *old, bool is_cordoned)
{
    AUTO(strings) before = {0};
    strings_split(&before, old);
    for_each_json (card, run->cards) {
        bool was_so = strings_has(&before, json_text_at(card, "id")) == is_cordoned;
        drain_say(run, "card/%s:%d %s%s", run->target.node, (int)json_int_at(card, "index"),
                  was_so ? "already " : "", is_cordoned ? "cordoned" : "uncordoned");
    }
}

/* The write is conditional, so that it cannot undo another user's cordon of another card. */
static int try_cordon(struct drain_run *run, bool is_cordoned, int *ret_status, struct error *err)
{
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", run->target.node);
    AUTO_JSON *node = cluster_call(&run->cluster, "GET", path, NULL, ret_status, err);
    if (!node || read_cards(run, node, err) < 0)
        return -1;
    const char *old = json_text_at(node, "metadata", "annotations", NODE_CORDON);
    /* Uncordoning a whole node also drops the entries of cards that it no longer has. */
    AUTO_FREE char *wanted = NULL;
    if (is_cordoned || run->target.cards.count)
        wanted = cordon_annotation(old, run->cards, is_cordoned);
    if (!streq(old, wanted) && run->dry_run != DRY_RUN_CLIENT) {
        AUTO_FREE char *url =
            xprintf("%s%s", path, run->dry_run == DRY_RUN_SERVER ? "?dryRun=All" : "");
        json_t *patch = json_pack("{s{sO* s{ss?}}}", "metadata", "resourceVersion",
                                  json_at(node, "metadata", "resourceVersion"), "annotations",
                                  NODE_CORDON, wanted);
        AUTO_JSON *patched = cluster_call(&run->cluster, "PATCH", url, patch, ret_status, err);
        if (!patched)
            return -1;
    }
    say_cards(run, old, is_cordoned);
    return 0;
}

int drain_set_cordon(struct drain_run *run, bool is_cordoned, struct error *err)
{
    int status = 0;
    for (int tries = 0; tries < MOST_CONFLICTS; tries++) {
        if (try_cordon(run, is_cordoned, &status, err) == 0)
            return 0;
        if (status != 409)
            break;
    }
    return -1;
}
