/* The first line is a node's slices, the second its plan, and each further one a slice that a pod
 * wants. */
#include "../unit/cut_cards.h"
#include "fuzz.h"
#include "plan/place.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, strnlen((const char *)data, size));
    char *rest = text, *slices = strsep(&rest, "\n"), *plan = strsep(&rest, "\n");
    AUTO_JSON *object = json_pack("{s{s{ss ss ss ss*}}}", "metadata", "annotations", NODE_AGENT,
                                  "1", NODE_PLAN, "1", NODE_SLICES, slices, NODE_PLAN_SLICES, plan);
    AUTO(ledger) ledger = {0};
    AUTO(offer) offer = {0};
    struct error err;
    offer_read(&offer, object, fuzz_settings(), &err);
    ledger_put_node(&ledger, "a", &offer);
    struct node *node = ledger_node(&ledger, "a");
    struct entry *waiting[16];
    size_t count = 0;
    for (char *line; node->offer.cutting && count < LENGTH(waiting) &&
                     (line = strsep(&rest, "\n")) && text_is_name(line);
         count++) {
        waiting[count] = put_waiting(&ledger, fuzz_settings(), line,
                                     1 + (count % 3 == 2 && *line == 'm'), -(int)count / 4, "1");
        struct placing placing = placing_of(&ledger, waiting[count], 0);
        free(place_shortage(&placing, &node, 1));
    }
    if (!node->offer.cutting)
        return 0;
    AUTO(draft) draft;
    draft_start(&draft, node, false);
    draft_initialise(&draft);
    partition_plan(&draft, 1, waiting, count);
    AUTO_FREE char *encoded = layouts_encode(&draft.layouts);
    AUTO(layouts) again = {0};
    if (layouts_decode(&again, encoded, &err) < 0)
        abort(); /* a plan that no agent could read */
    return 0;
}
