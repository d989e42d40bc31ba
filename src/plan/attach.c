/* The steps that bring cards: settle, attach, find. */

#include "plan/attach_steps.h"

enum { GRACE_MS = 3000 }; /* for a card to show up, before one that is not wanted is sent back */

static int64_t shortfall(const struct scene *scene, const struct move *move,
                         const struct claim *claim)
{
    if (claim->frozen || !streq(claim->node, scene->berth->name))
        return 0;
    return min64(claim->size - count_held(scene, &move->next.guests, claim),
                 MAX_CARDS - (int64_t)move->next.guests.count);
}

static void expect(struct move *move, const struct claim *claim, const char *block,
                   const char *hint)
{
    guests_add(&move->next.guests,
               (struct guest){(char *)claim->owner, (char *)claim->model, (char *)block,
                              .hint = hint && *hint ? (char *)hint : NULL});
}

/* Two names for one model would be two counts, each of which takes the other's cards away. */
static bool is_respelt(const struct scene *scene, struct move *move, const struct claim *claim)
{
    for_each_guest (guest, &move->next.guests) {
        const struct card *card = cards_find(&scene->node->offer.cards, guest->uuid);
        if (model_equals(guest->model, claim->model) ||
            !(model_matches(guest->model, claim->model) ||
              model_matches(claim->model, card ? card->type : guest->model)))
            continue;
        struct error why;
        error_write(&why, "Sunfish needs one name for a model, and the node has this one as %.100s",
                    guest->model);
        recall_set_back(scene->recall, ATTACHING, claim->owner, why.text, scene->now, 0);
        return is_set_back(scene, move, ATTACHING, claim->owner);
    }
    return false;
}

/* After a refusal it asks for one at a time, so that a fabric gives what it has. */
static void expect_all(const struct scene *scene, struct move *move, const struct claim *first)
{
    expect(move, first, NULL, NULL);
    if (json_at(scene->recall->setbacks[ATTACHING], first->owner))
        return;
    for (size_t i = 0; i < scene->n_claims; i++)
        while (model_equals(scene->claims[i].model, first->model) &&
               shortfall(scene, move, &scene->claims[i]) > 0)
            expect(move, &scene->claims[i], NULL, NULL);
}

/* Each setback moves on to another block, in case the fabric always refuses the first. */
static const char *pick_block(const struct scene *scene, const struct errand *answer)
{
    AUTO(strings) untaken = {0};
    const char *block;
    json_t *hint;
    json_object_foreach (answer->findings, block, hint)
        if (!strings_has(scene->taken, block))
            strings_add(&untaken, block);
    size_t turn =
        (size_t)json_int_at(scene->recall->setbacks[ATTACHING], answer->owner, "failures");
    return untaken.count ? json_object_iter_key(json_object_iter_at(
                               answer->findings, untaken.items[turn % untaken.count]))
                         : NULL;
}

static bool use_choice(const struct scene *scene, struct move *move, const struct claim *claim)
{
    AUTO(errand) answer = scene->recall->answer;
    scene->recall->answer = (struct errand){0};
    const char *block = answer.outcome == OUTCOME_DONE ? pick_block(scene, &answer) : NULL;
    if (block) {
        expect(move, claim, block, json_text_at(answer.findings, block));
        return true;
    }
    if (answer.outcome == OUTCOME_DONE)
        error_write(&answer.why, "the fabric has no free %s for node %s", claim->model,
                    scene->berth->name);
    recall_set_back(scene->recall, ATTACHING, claim->owner, answer.why.text, scene->now, 0);
    announce(move, true, "AttachFailed", "for %s: %s", claim->owner, answer.why.text);
    is_set_back(scene, move, ATTACHING, claim->owner);
    return false;
}

bool begin_attach(const struct scene *scene, struct move *move)
{
    const struct errand *answer = answer_of(scene, ERRAND_CHOOSE);
    const struct claim *next = NULL;
    for (size_t i = 0; i < scene->n_claims; i++) {
        const struct claim *claim = &scene->claims[i];
        if (shortfall(scene, move, claim) <= 0 || !may_reserve(scene, claim->owner) ||
            is_set_back(scene, move, ATTACHING, claim->owner) ||
            (!scene->names_cards && is_respelt(scene, move, claim)))
            continue;
        bool answered =
            answer && streq(answer->owner, claim->owner) && streq(answer->model, claim->model);
        if (!scene->names_cards)
            expect_all(scene, move, claim);
        if (!scene->names_cards || (answered && use_choice(scene, move, claim))) {
            begin_change(scene, move, claim->owner, STEP_SETTLE);
            return true;
        }
        next = next || answered ? next : claim;
    }
    if (answer)
        errand_done(&scene->recall->answer);
    if (next)
        send_errand(scene, move, ERRAND_CHOOSE, next->owner, next->model);
    return next;
}

struct guest *first_expected(const struct guests *guests)
{
    for_each_guest (guest, guests)
        if (!guest->shown)
            return guest;
    return NULL;
}

/* The pool's claims last only while a pod waits. A card that is on its way is then left to come. */
static bool has_unwanted(const struct scene *scene, const struct guests *guests)
{
    const struct change_record *change = &scene->berth->journal.change;
    for_each_guest (guest, guests) {
        bool claimed = claim_of(scene, guest->owner), pool = text_starts(guest->owner, POOL_OWNER);
        bool late = change->waited || is_overdue(scene);
        if (!guest->shown &&
            (pool && change->step > STEP_SETTLE ? late
                                                : !claimed || is_surplus(scene, guests, guest)))
            return true;
    }
    return false;
}

/* Ends a change of which the fabric has nothing. `why` is NULL if that is no failure. */
static void drop_expected(const struct scene *scene, struct move *move, const char *why)
{
    struct guests *guests = &move->next.guests;
    if (why)
        announce(move, true, "AttachFailed", "for %s: %s", move->next.change.owner, why);
    for (size_t i = guests->count; i--;) {
        if (guests->items[i].shown)
            continue;
        if (why && !recall_shuns(scene->recall, guests->items[i].owner, scene->now))
            recall_set_back(scene->recall, ATTACHING, guests->items[i].owner, why, scene->now, 0);
        guests_remove(guests, i);
    }
    end_change(move);
}

/* Notes the cards that are not the new ones. */
static void note_cards(const struct scene *scene, const struct report *report,
                       struct change_record *change)
{
    const struct cards *offered = &scene->node->offer.cards;
    for (size_t i = 0; i < report->n_cards; i++) {
        change->unsure |= !*report->cards[i].uuid;
        if (*report->cards[i].uuid)
            strings_add(&change->before, report->cards[i].uuid);
    }
    for (size_t i = 0; i < offered->count; i++)
        if (!strings_has(&change->before, offered->items[i].uuid))
            strings_add(&change->before, offered->items[i].uuid);
}

void step_settle(const struct scene *scene, struct move *move)
{
    struct change_record *change = &move->next.change;
    const struct guest *expected = first_expected(&move->next.guests);
    const struct report *report = report_of(scene);
    if (!expected || has_unwanted(scene, &move->next.guests)) {
        drop_expected(scene, move, is_overdue(scene) ? scene->recall->note.text : NULL);
        return;
    }
    for (const struct booking *booking = scene->node->bookings; booking; booking = booking->next) {
        const struct pod *pod = booking->entry->pod;
        if (pod->node && pod->pending && step_age(scene) < min64(SETTLE_MS, scene->patience / 2)) {
            wait_for(scene, move, false, "waiting for pod %s/%s to start", pod->namespace,
                     pod->name);
            move->again_ms = POD_POLL_MS;
            return;
        }
    }
    if (!change->by_agent)
        change->count = max64(scene->berth->count, scene->berth->usable);
    else if (report)
        note_cards(scene, report, change);
    if (change->by_agent && (!report || (change->unsure && !expected->hint))) {
        wait_for(
            scene, move, report, "%s",
            report ? "the driver does not show a card of the node, which could pass for the new one"
                   : "waiting for the agent to list the node's cards");
        if (is_overdue(scene))
            drop_expected(scene, move, scene->recall->note.text);
        return;
    }
    enter_step(scene, move, STEP_ATTACH);
    scene->recall->untried_since = change->since;
}

/* NVIDIA's plugin looks for cards only when it starts, so its present pods are to be replaced. */
static void enter_find(const struct scene *scene, struct move *move)
{
    struct change_record *change = &move->next.change;
    enter_step(scene, move, STEP_FIND);
    if (change->by_agent)
        return;
    strings_done(&change->before);
    for (const struct booking *booking = scene->node->bookings; booking; booking = booking->next)
        if (daemon_of(booking->entry->pod) == DAEMON_PLUGIN)
            strings_add(&change->before, booking->entry->pod->uid);
}

void step_attach(const struct scene *scene, struct move *move)
{
    struct change_record *change = &move->next.change;
    const struct errand *answer = answer_of(scene, ERRAND_ATTACH);
    const struct guest *expected = first_expected(&move->next.guests);
    bool unwanted = has_unwanted(scene, &move->next.guests);
    bool done = answer && answer->outcome == OUTCOME_DONE;
    bool stalled = answer ? unwanted || is_overdue(scene) : unwanted && !change->waited;
    change->accepted |= done;
    if (expected && !guest_suits_fabric(scene, expected))
        wait_for(scene, move, true, OTHER_FABRIC);
    else if (answer && answer->outcome == OUTCOME_REFUSED)
        drop_expected(scene, move, answer->why.text);
    else if (unwanted && !done && scene->recall->untried_since == change->since)
        drop_expected(scene, move, answer ? answer->why.text : NULL);
    else if (!expected || done || stalled)
        enter_find(scene, move); /* only the node can say what a failed call has left behind */
    else if (!backs_off(scene, move, ERRAND_ATTACH))
        send_errand(scene, move, ERRAND_ATTACH, expected->owner, expected->model);
}

static void show(struct move *move, struct guest *guest, const struct seen *card)
{
    guest->shown = move->write = true;
    set_string(&guest->uuid, card ? card->uuid : NULL);
    set_string(&guest->address, card ? card->address : NULL);
}

void find_by_report(const struct scene *scene, struct move *move, bool any_model)
{
    const struct report *report = report_of(scene);
    size_t n_new = 0, n_expected = 0;
    wait_for(scene, move, report && report->error, "%s",
             !report         ? "waiting for the agent"
             : report->error ? report->error
                             : "waiting for the node's driver to show the card");
    for_each_guest (guest, &move->next.guests)
        n_expected += !guest->shown;
    for (size_t i = 0; report && i < report->n_cards; i++)
        n_new += journal_awaits(&move->next, report->cards[i].uuid);
    for (size_t i = 0; n_new && i < report->n_cards; i++) {
        const struct seen *card = &report->cards[i];
        struct guest *guest = first_expected(&move->next.guests);
        if (!guest || !journal_awaits(&move->next, card->uuid))
            continue;
        if (!guest_is_hinted(guest, card->uuid) && n_new > n_expected)
            wait_for(scene, move, true, "cannot tell the fabric's card from the node's own");
        else if (!any_model && !model_matches(guest->model, card->name))
            wait_for(scene, move, true, "the card that came is a %.96s", card->name);
        else
            show(move, guest, card);
    }
}

static void find_by_count(const struct scene *scene, struct move *move)
{
    struct change_record *change = &move->next.change;
    const char *product = scene->berth->product;
    wait_for(scene, move, false, "waiting for kubelet to offer more than %lld cards",
             (long long)change->count);
    for (struct guest *guest;
         scene->berth->usable > change->count && (guest = first_expected(&move->next.guests));
         change->count++) {
        /* The label describes one card only, so it can be judged only on a node that had none. */
        if (!change->count && product && !model_matches(guest->model, product)) {
            wait_for(scene, move, true, "the card that came is a %.96s", product);
            return;
        }
        show(move, guest, NULL);
    }
    for (size_t i = 0; !move->write && i < change->before.count; i++)
        strings_add(&move->evictions, change->before.items[i]);
}

/* Sending a card back to a fabric that names none takes every card of the model along. */
static bool may_give_up(const struct scene *scene, const struct guests *guests)
{
    const struct guest *expected = first_expected(guests);
    for_each_guest (guest, guests)
        if (!scene->names_cards && guest->shown && model_equals(guest->model, expected->model) &&
            !is_surplus(scene, guests, guest) &&
            (!scene->berth->journal.change.waited || guest_users(scene, guest)))
            return false;
    return step_age(scene) >= GRACE_MS;
}

static void give_up(const struct scene *scene, struct move *move)
{
    struct change_record *change = &move->next.change;
    int64_t uncounted = 0;
    if (change->waited || is_overdue(scene))
        recall_set_back(scene->recall, ATTACHING, change->owner, scene->recall->note.text,
                        scene->now, scene->patience);
    for_each_guest (guest, &move->next.guests) {
        guest->leaving = !guest->shown;
        /* Another plugin may offer the card at any moment, so the node is drained as if it had. */
        uncounted += guest->leaving && !change->by_agent;
        guest->shown |= !change->by_agent;
    }
    strings_done(&move->evictions);
    change->given_up = true;
    enter_drain(scene, move);
    change->count += uncounted;
}

void step_find(const struct scene *scene, struct move *move)
{
    struct change_record *change = &move->next.change;
    struct guests *guests = &move->next.guests;
    const struct errand *last = &scene->recall->answer;
    if (change->by_agent)
        find_by_report(scene, move, false);
    else
        find_by_count(scene, move);
    if (!change->accepted && last->kind == ERRAND_ATTACH && last->outcome != OUTCOME_DONE)
        wait_for(scene, move, true, "%s", last->why.text);
    if (!first_expected(guests)) {
        announce(move, false, "CardAttached", "the node has what the fabric attached for %s",
                 change->owner);
        json_object_del(scene->recall->setbacks[ATTACHING], change->owner);
        scene->recall->checked_at = scene->now;
        json_decref(MOVE(scene->recall->troubles));
        end_change(move);
    } else if (has_unwanted(scene, guests) && may_give_up(scene, guests)) {
        give_up(scene, move);
    } else if (is_overdue(scene) || (!change->accepted && step_age(scene) > SETTLE_MS)) {
        announce(move, true, "FabricOverdue", "asking again for %s: %s", change->owner,
                 scene->recall->note.text);
        strings_done(&move->evictions);
        change->waited = true;
        enter_step(scene, move, STEP_ATTACH);
    }
}
