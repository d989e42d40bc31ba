#include "core/feed.h"

#include <assert.h>

#include "core/names.h"
#include "core/pdb.h"

size_t ledger_sources(const struct ledger *ledger, const struct settings *settings,
                      const struct ledger_source *ret[MAX_LEDGER_SOURCES])
{
    size_t count = 0;
    for_each_ledger_hook (sources) {
        if (module_is_off(hook_module, &ledger->without) ||
            module_is_unchosen(hook_module, settings))
            continue;
        for (const struct ledger_source *source = hooks->sources; source->path; source++) {
            assert(count + 1 < MAX_LEDGER_SOURCES);
            ret[count++] = source;
        }
    }
    ret[count++] = &pdb_source;
    return count;
}

/* As text it takes a tenth of the memory of a tree, and it is seldom read. */
static char *selectable_part(const json_t *node)
{
    AUTO_JSON *part =
        json_pack("{s{sO*} s{sO* sO*}}", "metadata", "labels", json_at(node, "metadata", "labels"),
                  "spec", "taints", json_at(node, "spec", "taints"), "unschedulable",
                  json_at(node, "spec", "unschedulable"));
    return json_write(part);
}

int ledger_read_node(struct ledger *ledger, const char *name, const json_t *object,
                     const struct settings *settings, struct error *err)
{
    if (!object) {
        ledger_put_node(ledger, name, NULL);
        return 0;
    }
    AUTO(node_resources) resources = {0};
    int result = node_resources_read(&resources, object, settings, err);
    ledger_put_node(ledger, name, &resources);
    struct node *node = ledger_node(ledger, name);
    free(node->selectable);
    node->selectable = selectable_part(object);
    set_string(&node->stored_reservation,
               json_text_at(object, "metadata", "annotations", NODE_HELD_ROOM));
    node->has_reservation_taint = false;
    for_each_json (taint, json_at(object, "spec", "taints"))
        node->has_reservation_taint |= streq(json_text_at(taint, "key"), HELD_ROOM_TAINT);
    for_each_ledger_hook (node_put)
        hooks->node_put(ledger, node);
    return result;
}
