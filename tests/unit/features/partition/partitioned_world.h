/* Control's partition module on a virtual clock, with what it writes to Nodes kept. */
#pragma once

#include "control/virtual_control.h"
#include "core/feed.h"
#include "features/partition/controller/controller.h"
#include "features/partition/model/kinds.h"
#include "features/partition/partitioned_cards.h"

#define PARTITION_STATE (world->control.module_states[module_index(&partition_module)])

static json_t *node_writes; /* the annotations of all writes so far, the later ones on top */

static inline json_t *note_node_write(UNUSED const char *method, const char *path,
                                      const json_t *body)
{
    if (text_starts(path, "/api/v1/nodes/"))
        json_object_update(node_writes, json_at(body, "metadata", "annotations"));
    return NULL;
}

static inline const char *written(const char *key)
{
    return json_text_at(node_writes, key);
}

/* Applies those writes to a Node's annotations. */
static inline void add_written(json_t *annotations)
{
    const char *key;
    json_t *value;
    json_object_foreach (node_writes, key, value) {
        if (json_is_null(value))
            json_object_del(annotations, key);
        else
            json_object_set(annotations, key, value);
    }
}

static inline struct ledger *new_partitioned_world(void)
{
    struct ledger *ledger = new_world();
    PARTITION_STATE = partition_control.start(&world->control, NULL);
    world->serve = note_node_write;
    json_decref(node_writes);
    node_writes = json_object();
    return ledger;
}

/* As the watch would. */
static inline struct node *show_node(const char *name, const json_t *object)
{
    struct error err;
    if (ledger_read_node(&world->control.ledger, name, object, test_settings(), &err) < 0)
        fail_msg("%s", err.text);
    partition_control.node_changed(PARTITION_STATE, name, object);
    return ledger_node(&world->control.ledger, name);
}

/* A Node whose last plan has the same slices, and is applied. The caller owns it. */
static inline json_t *partitioned_node_object(const struct geometries *cards)
{
    AUTO_FREE char *text = geometries_encode(cards);
    return json_pack("{s{s{ss ss ss ss ss}}}", "metadata", "annotations", NODE_AGENT, "1",
                     NODE_PARTITIONS, text, NODE_PLAN_PARTITIONS, text, NODE_PLAN, "1",
                     NODE_PLAN_APPLIED, "1");
}

static inline struct node *put_world_node(const char *name, const struct geometries *cards)
{
    AUTO_JSON *object = partitioned_node_object(cards);
    return show_node(name, object);
}

/* A bound pod that has booked this slice. */
static inline void put_user(const char *name, const struct node *node, const struct geometry *card,
                            const struct partition *partition, int priority)
{
    AUTO_FREE char *id = partition_id(card, partition);
    AUTO_FREE char *resource = partition_resource(card, partition);
    AUTO_FREE char *booking =
        xprintf("'" POD_KERF_DEVICES "':'%s,NVIDIA,%d,0:;'", id, partition_memory(card, partition));
    AUTO_FREE char *spec =
        xprintf("'nodeName':'%s','priority':%d,'containers':[" WITH_LIMITS("c", "'%s':'1'") "]",
                node->name, priority, resource);
    ledger_put_pod(&world->control.ledger, test_pod(name, booking, spec));
}

/* Checks one card of the last plan that was written, as "1g.5gb@0 2g.10gb@2". */
static inline void assert_planned(size_t card, const char *expected)
{
    AUTO(geometries) plan = {0};
    AUTO(buf) text = {0};
    struct error err;
    assert_int_equal(geometries_decode(&plan, text_or(written(NODE_PLAN_PARTITIONS), ""), &err), 0);
    assert_true(card < plan.count);
    for (int start = 0; start < MAX_PARTITIONS; start++)
        for (size_t p = 0; p < plan.items[card].n_partitions; p++)
            if (plan.items[card].partitions[p].start == start)
                buf_printf(&text, "%s%s@%d", text.length ? " " : "",
                           plan.items[card].partitions[p].profile, start);
    assert_string_equal(buf_text(&text), expected);
}
