/* What the node's cards from the fabric are doing: who claims them, who uses them, what is wrong.
 */
#include <time.h>

#include "plan/attach_steps.h"

bool node_has_agent(const struct berth *berth, const struct node *node)
{
    bool has_pod = false;
    for (const struct booking *booking = node->bookings; booking; booking = booking->next)
        has_pod |= booking->entry->pod->is_agent;
    return node->offer.served || (has_pod && !berth->usable);
}

int daemon_of(const struct pod *pod)
{
    for (int i = 0; pod->is_daemon && i < N_DAEMONS; i++)
        if (strstr(pod->name, daemons[i].pod_name))
            return i;
    return -1;
}

const struct claim *claim_of(const struct scene *scene, const char *owner)
{
    for (size_t i = 0; i < scene->n_claims; i++)
        if (streq(scene->claims[i].owner, owner))
            return &scene->claims[i];
    return NULL;
}

static bool counts_for(const struct scene *scene, const struct guest *guest,
                       const struct claim *claim)
{
    return streq(guest->owner, claim->owner) && streq(claim->node, scene->berth->name) &&
           model_equals(guest->model, claim->model);
}

int64_t count_held(const struct scene *scene, const struct guests *guests,
                   const struct claim *claim)
{
    int64_t count = 0;
    for_each_guest (guest, guests)
        count += counts_for(scene, guest, claim) && !guest->leaving;
    return count;
}

bool is_surplus(const struct scene *scene, const struct guests *guests, const struct guest *guest)
{
    const struct claim *claim = claim_of(scene, guest->owner);
    /* The pool never takes a card from a pod: its cards go when they have idled. */
    return claim && !claim->frozen && !text_starts(claim->owner, POOL_OWNER) &&
           (!counts_for(scene, guest, claim) ||
            count_held(scene, guests, claim) + guest->leaving > claim->size);
}

static const struct layout *layout_of(const struct node *node, const char *uuid)
{
    return node->offer.cutting ? layouts_find(&node->offer.cutting->layouts, uuid) : NULL;
}

const char *guest_trouble(const struct scene *scene, const struct guest *guest)
{
    const struct offer *offer = &scene->node->offer;
    if (!guest->uuid || !offer->served) {
        int64_t shown = 0;
        for_each_guest (other, &scene->berth->journal.guests)
            shown += other->shown;
        return scene->berth->usable < shown ? "kubelet offers too few cards" : NULL;
    }
    const struct card *card = cards_find(&offer->cards, guest->uuid);
    const struct layout *layout = layout_of(scene->node, guest->uuid);
    if (!card && !layout)
        return "the agent does not offer it";
    if (card ? !card->healthy : !layout->healthy)
        return "it is unhealthy";
    int64_t slots = 0;
    for (size_t i = 0; i < offer->cards.count; i++)
        slots += offer->cards.items[i].healthy ? offer->cards.items[i].slots : 0;
    /* Kubelet's count dips whenever the agent restarts, which is no fault of the card. */
    return !guest->online && offer->device_ids < slots ? "kubelet does not offer it yet" : NULL;
}

static const char *fabric_trouble(const struct scene *scene, const struct guest *guest)
{
    return guest->block ? json_text_at(scene->recall->troubles, guest->block) : NULL;
}

bool guest_is_gone(const struct scene *scene, const struct guest *guest)
{
    return streq(fabric_trouble(scene, guest), BLOCK_GONE) && guest_trouble(scene, guest);
}

bool guest_is_used_by(const struct scene *scene, const struct guest *guest,
                      const struct booking *booking)
{
    const struct pod *pod = booking->entry->pod;
    const struct grants *grants = booking_grants(booking);
    if (!guest->shown || (!pod->n_requests && !pod->tallies.count && !grants->count))
        return false;
    if (!guest->uuid || !scene->node->offer.served)
        return pod->n_requests || pod->tallies.count;
    size_t length = strlen(guest->uuid);
    for (size_t i = 0; i < grants->count; i++)
        if (text_starts(grants->items[i].uuid, guest->uuid) &&
            strchr("-", grants->items[i].uuid[length]))
            return true;
    /* Of a pod that another plugin served, only kubelet knows the card. */
    const struct seen *seen = report_find(&scene->berth->report, guest->uuid);
    return !grants->count &&
           (pod->n_requests ? seen && seen->foreign : layout_of(scene->node, guest->uuid) != NULL);
}

size_t guest_users(const struct scene *scene, const struct guest *guest)
{
    size_t count = 0;
    for (const struct booking *booking = scene->node->bookings; booking; booking = booking->next)
        count += guest_is_used_by(scene, guest, booking);
    return count;
}

static void describe_change(const struct scene *scene, struct progress *progress)
{
    const struct change_record *change = &scene->berth->journal.change;
    const char *note = scene->recall->note.text;
    time_t deadline = (change->since + scene->patience) / 1000;
    char when[32];
    strftime(when, sizeof when, "%FT%TZ", gmtime_r(&deadline, &(struct tm){0}));
    error_write(&progress->note, "%s on %s%s%.350s (%s %s)", step_names[change->step],
                scene->berth->name, *note ? ": " : "", note,
                is_overdue(scene) ? "overdue since" : "deadline", when);
    progress->troubled = scene->recall->troubled || is_overdue(scene);
}

/* Why no change is being made for a claim that needs one. */
static void describe_delay(const struct scene *scene, const struct claim *claim, int way,
                           struct progress *progress)
{
    const struct berth *berth = scene->berth;
    const char *why = json_text_at(scene->recall->setbacks[way], claim->owner, "why");
    progress->troubled = why || berth->fault;
    if (berth->fault)
        error_write(&progress->note, "node %s: %s", berth->name, berth->fault);
    else if (berth->reservation && !streq(berth->reservation, claim->name))
        error_write(&progress->note, "node %s is reserved by %s (the label " NODE_RESERVATION ")",
                    berth->name, berth->reservation);
    else if (why)
        error_write(&progress->note, "%s; trying again", why);
}

static void add_card(const struct scene *scene, const struct guest *guest,
                     struct progress *progress)
{
    guests_add(&progress->held, *guest);
    if (!guest->shown || guest->leaving)
        return;
    const char *trouble = guest_trouble(scene, guest), *sick = fabric_trouble(scene, guest);
    progress->attached += guest->online && !trouble;
    if ((trouble || sick) && !*progress->note.text) {
        error_write(&progress->note, "card %s: %s", guest->uuid ? guest->uuid : guest->model,
                    sick ? sick : trouble);
        progress->troubled = sick || guest->online;
    }
}

void attach_progress(const struct scene *scene, const struct claim *claim,
                     struct progress *progress)
{
    const struct journal *journal = &scene->berth->journal;
    bool here = streq(claim->node, scene->berth->name), surplus = false;
    bool changing = streq(journal->change.owner, claim->owner);
    for_each_guest (guest, &journal->guests) {
        if (!streq(guest->owner, claim->owner))
            continue;
        progress->busy = true;
        changing |= guest->leaving || !guest->shown;
        surplus |= is_surplus(scene, &journal->guests, guest);
        if (here)
            add_card(scene, guest, progress);
    }
    /* A journal that cannot be read may hold its cards. */
    progress->busy |= changing || (here && scene->berth->fault);
    progress->changing |= changing || surplus;
    if (changing)
        describe_change(scene, progress);
    else if (surplus || (here && (scene->berth->fault ||
                                  count_held(scene, &journal->guests, claim) < claim->size)))
        describe_delay(scene, claim, surplus ? DETACHING : ATTACHING, progress);
}
