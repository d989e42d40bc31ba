/* Questions about a node's cards from the fabric: who wants them, who uses them, what is wrong. */
#include <time.h>

#include "features/fabric/plan/attach_steps.h"

#include "features/fabric/model/card_model.h"

bool fabric_node_has_agent(const struct fabric_node *fabric_node, const struct node *node)
{
    bool has_pod = false;
    for (const struct allocation *allocation = node->allocations; allocation;
         allocation = allocation->next)
        has_pod |= allocation->info->pod->is_agent;
    return node->resources.managed || (has_pod && !fabric_node->usable);
}

int gpu_operator_daemon_of(const struct pod *pod)
{
    for (int i = 0; pod->is_daemon && i < N_DAEMONS; i++)
        if (strstr(pod->name, gpu_operator_daemons[i].pod_name))
            return i;
    return -1;
}

const struct attach_request *attach_find_request(const struct attach_input *input,
                                                 const char *requester)
{
    for (size_t i = 0; i < input->n_requests; i++)
        if (streq(input->requests[i].requester, requester))
            return &input->requests[i];
    return NULL;
}

static bool counts_for(const struct attach_input *input, const struct attached_card *card,
                       const struct attach_request *request)
{
    return streq(card->requester, request->requester) &&
           streq(request->node, input->fabric_node->name) &&
           card_model_equals(card->model, request->model);
}

int64_t attach_count_cards(const struct attach_input *input, const struct attached_cards *cards,
                           const struct attach_request *request)
{
    int64_t count = 0;
    for_each_attached_card (card, cards)
        if (counts_for(input, card, request) && !card->leaving)
            count++;
    return count;
}

bool attached_card_is_surplus(const struct attach_input *input, const struct attached_cards *cards,
                              const struct attached_card *card)
{
    const struct attach_request *request = attach_find_request(input, card->requester);
    /* The inventory never takes a card from a pod: its cards go when they have been idle. */
    if (!request || request->frozen || text_starts(request->requester, INVENTORY_REQUESTER))
        return false;
    if (!counts_for(input, card, request))
        return true;
    int64_t count = attach_count_cards(input, cards, request);
    if (card->leaving)
        count++;
    return count > request->size;
}

const char *attached_card_trouble(const struct attach_input *input,
                                  const struct attached_card *card)
{
    const struct node_resources *resources = &input->node->resources;
    if (!card->uuid || !resources->managed)
        return other_plugin_trouble(input, card);
    const struct device *device = devices_find(resources_cards(resources), card->uuid);
    if (!device)
        device = devices_find(&resources->parent_cards, card->uuid);
    if (!device)
        return "the agent does not offer it";
    if (!device->healthy)
        return "it is unhealthy";
    /* Kubelet's count dips whenever the agent restarts, so it matters only for a new card. */
    if (!card->online && resources->device_ids < devices_healthy_slots(resources_cards(resources)))
        return "kubelet does not offer it yet";
    return NULL;
}

/* What the last health check found wrong with the card's block, or NULL. */
static const char *fabric_trouble(const struct attach_input *input,
                                  const struct attached_card *card)
{
    return fabric_messages_get(&input->retry->troubles, card->block);
}

bool attached_card_is_gone(const struct attach_input *input, const struct attached_card *card)
{
    return streq(fabric_trouble(input, card), BLOCK_GONE) && attached_card_trouble(input, card);
}

bool attached_card_is_used_by(const struct attach_input *input, const struct attached_card *card,
                              const struct allocation *allocation)
{
    const struct pod *pod = allocation->info->pod;
    const struct device_allocations *devices = allocation_devices(allocation);
    if (card->shown && input->published && !input->node->resources.managed &&
        published_find(&input->published->users, pod->uid))
        return true;
    if (!card->shown || (!pod_has_shares(pod) && !pod->scalars.count && !devices->count))
        return false;
    if (!card->uuid || !input->node->resources.managed)
        return pod_has_shares(pod) || pod->scalars.count;
    /* The pod has the card itself, or a device whose ID is the card's UUID, a dash and more. */
    size_t length = strlen(card->uuid);
    for (size_t i = 0; i < devices->count; i++)
        if (text_starts(devices->items[i].uuid, card->uuid) &&
            strchr("-", devices->items[i].uuid[length]))
            return true;
    if (devices->count)
        return false;
    if (!pod_has_shares(pod))
        return devices_find(&input->node->resources.parent_cards, card->uuid) != NULL;
    /* Another device plugin gave the pod its card, and only kubelet knows which card that is. */
    const struct reported_card *reported =
        fabric_report_find(&input->fabric_node->report, card->uuid);
    return reported && reported->external;
}

size_t attached_card_users(const struct attach_input *input, const struct attached_card *card)
{
    size_t count = 0;
    for (const struct allocation *allocation = input->node->allocations; allocation;
         allocation = allocation->next)
        if (attached_card_is_used_by(input, card, allocation))
            count++;
    return count;
}

static void describe_change(const struct attach_input *input, struct attach_progress *progress)
{
    const struct fabric_change *change = &input->fabric_node->record.change;
    const char *note = input->retry->note.text;
    time_t deadline = (change->since + input->step_timeout) / 1000;
    char when[32];
    strftime(when, sizeof when, "%FT%TZ", gmtime_r(&deadline, &(struct tm){0}));
    error_write(&progress->note, "%s on %s%s%.350s (%s %s)", fabric_step_names[change->step],
                input->fabric_node->name, *note ? ": " : "", note,
                is_overdue(input) ? "overdue since" : "deadline", when);
    progress->troubled = input->retry->troubled || is_overdue(input);
}

/* Says why no change is being made for a request that needs one. */
static void describe_delay(const struct attach_input *input, const struct attach_request *request,
                           enum attach_direction direction, struct attach_progress *progress)
{
    const struct fabric_node *fabric_node = input->fabric_node;
    const struct fabric_backoff *backoff =
        fabric_backoff_find(input->retry, direction, request->requester);
    progress->troubled = backoff || fabric_node->fault;
    if (fabric_node->fault)
        error_write(&progress->note, "node %s: %s", fabric_node->name, fabric_node->fault);
    else if (fabric_node->reservation && !streq(fabric_node->reservation, request->name))
        error_write(&progress->note, "node %s is reserved by %s (the label " NODE_RESERVATION ")",
                    fabric_node->name, fabric_node->reservation);
    else if (backoff)
        error_write(&progress->note, "%s; trying again", backoff->why);
}

static void add_card(const struct attach_input *input, const struct attached_card *card,
                     struct attach_progress *progress)
{
    attached_cards_add(&progress->cards, *card);
    if (!card->shown || card->leaving)
        return;
    const char *on_node = attached_card_trouble(input, card),
               *in_fabric = fabric_trouble(input, card);
    if (card->online && !on_node)
        progress->attached++;
    if ((on_node || in_fabric) && !*progress->note.text) {
        error_write(&progress->note, "card %s: %s", text_or(card->uuid, card->model),
                    text_or(in_fabric, on_node));
        progress->troubled = in_fabric || card->online;
    }
}

void attach_progress_add(const struct attach_input *input, const struct attach_request *request,
                         struct attach_progress *progress)
{
    const struct fabric_record *record = &input->fabric_node->record;
    bool here = streq(request->node, input->fabric_node->name), surplus = false;
    bool changing = streq(record->change.requester, request->requester);
    for_each_attached_card (card, &record->cards) {
        if (!streq(card->requester, request->requester))
            continue;
        progress->busy = true;
        changing |= card->leaving || !card->shown;
        surplus |= attached_card_is_surplus(input, &record->cards, card);
        if (here)
            add_card(input, card, progress);
    }
    /* A record that cannot be read may list cards of the request. */
    progress->busy |= changing || (here && input->fabric_node->fault);
    progress->changing |= changing || surplus;
    if (changing)
        describe_change(input, progress);
    else if (surplus)
        describe_delay(input, request, DETACHING, progress);
    else if (here && (input->fabric_node->fault ||
                      attach_count_cards(input, &record->cards, request) < request->size))
        describe_delay(input, request, ATTACHING, progress);
}
