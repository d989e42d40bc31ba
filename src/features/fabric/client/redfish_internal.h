/*
 * What the files of the Redfish back end share. As in protocol.h, a function that returns NULL has
 * asked for a call or ended the operation, and its caller must return.
 *
 *   redfish.c         attaches, detaches and checks blocks
 *   redfish_blocks.c  says which blocks will do
 *   redfish_tree.c    follows links, and finds the node's system
 */
#pragma once

#include "features/fabric/client/protocol.h"

#define ID "@odata.id"
#define ETAG "@odata.etag"

/* With the node's name appended, the `Client` of a block that kerf has reserved. */
#define CLIENT_PREFIX "kerf/"

/* Like fabric_exchange_get(), but a resource that does not exist fails the operation. */
json_t *redfish_need(struct fabric_exchange *exchange, const char *path);

/* The resource that `from` links to under `name`. A NULL `from` gives NULL, so calls can nest. */
json_t *redfish_follow(struct fabric_exchange *exchange, const json_t *from, const char *name);

/* The links on all of a collection's pages, which the caller owns. `page` may be NULL. */
json_t *redfish_members(struct fabric_exchange *exchange, const json_t *page);

/* A final slash makes no difference to these two. */
bool redfish_same_path(const char *a, const char *b);
bool redfish_links_to(const json_t *links, const char *path);

/* The system of the operation's node. It and its path are borrowed. */
json_t *redfish_find_system(struct fabric_exchange *exchange, const char **ret_path);

/* Carries out FABRIC_OP_CHOOSE. */
void redfish_choose(struct fabric_exchange *exchange, const json_t *system);

/* Whether the resource's `Status` says that it does not work. If so, `why` is like "is Absent". */
bool redfish_is_unfit(const json_t *resource, struct error *why);

/* Whether the block itself says that kerf must not reserve it. `why` is as above. */
bool block_is_barred(const struct fabric_exchange *exchange, const json_t *block,
                     struct error *why);

/* Whether the block's `Client` is kerf, for the operation's node. */
bool block_names_node(const struct fabric_exchange *exchange, const json_t *block);

/* Whether the fabric's administrator has assigned the block to the account that kerf logs in as. */
bool block_is_assigned_to_us(const struct fabric_exchange *exchange, const json_t *block);

static inline bool block_in_state(const json_t *block, const char *state)
{
    return streq(json_text_at(block, "CompositionStatus", "CompositionState"), state);
}

static inline bool block_is_reserved(const json_t *block)
{
    return json_is_true(json_at(block, "CompositionStatus", "Reserved"));
}

static inline bool block_is_composed(const json_t *block)
{
    return block_in_state(block, "Composed") || block_in_state(block, "ComposedAndAvailable") ||
           json_array_size(json_at(block, "Links", "ComputerSystems"));
}
