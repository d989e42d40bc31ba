/*
 * NEC's manager knows no card's UUID, so the operator gives every card the same one, from
 * NEC_PROVISIONAL_GPU_UUID. Taken at its word, that would release one card and pull out another.
 */
#pragma once

#include "features/fabric/model/attach_request.h"

/*
 * Forgets the UUID of a card that is taken over from the operator, unless the operator has seen it
 * on the node and has given it to no other card there. `resources` holds the ComposableResources.
 */
void provisional_uuid_drop(struct attach_request *request, const json_t *object, json_t *resources);
