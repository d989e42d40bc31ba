/* Which change to make next, and what all steps do alike. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "plan/attach_steps.h"

enum { MOST_LABEL = 63 };

void move_done(struct move *move)
{
    journal_done(&move->next);
    errand_done(&move->errand);
    strings_done(&move->evictions);
    *move = (struct move){0};
}

#define FORMAT_INTO(err, format)                               \
    do {                                                       \
        va_list args;                                          \
        va_start(args, format);                                \
        vsnprintf((err).text, sizeof(err).text, format, args); \
        va_end(args);                                          \
        text_make_printable((err).text);                       \
    } while (0)

void wait_for(const struct scene *scene, struct move *move, bool troubled, const char *format, ...)
{
    FORMAT_INTO(scene->recall->note, format);
    scene->recall->troubled = troubled;
    move->again_ms = POLL_MS;
}

void announce(struct move *move, bool warning, const char *reason, const char *format, ...)
{
    FORMAT_INTO(move->news, format);
    move->reason = reason;
    move->warning = warning;
}

void enter_step(const struct scene *scene, struct move *move, enum step step)
{
    move->next.change.step = step;
    move->next.change.since = max64(scene->now, scene->berth->journal.change.since + 1);
    move->write = true;
    *scene->recall->note.text = '\0';
    scene->recall->troubled = false;
}

/* The owner's name, cut to what a label's value may be. */
static char *holder_of(const char *owner)
{
    const char *slash = strrchr(owner, '/');
    const char *name = text_starts(owner, POOL_OWNER) ? "kerf-pool" : slash ? slash + 1 : owner;
    size_t length = strnlen(name, MOST_LABEL);
    while (length && !isalnum((unsigned char)name[length - 1]))
        length--;
    return xstrndup(name, length);
}

bool may_reserve(const struct scene *scene, const char *owner)
{
    AUTO_FREE char *holder = holder_of(owner);
    return !scene->berth->reservation || streq(scene->berth->reservation, holder);
}

void begin_change(const struct scene *scene, struct move *move, const char *owner, enum step step)
{
    struct change_record *change = &move->next.change;
    change->owner = xstrdup(owner);
    change->holder = holder_of(owner);
    change->by_agent = node_has_agent(scene->berth, scene->node);
    enter_step(scene, move, step);
}

void end_change(struct move *move)
{
    journal_end_change(&move->next);
    for_each_guest (guest, &move->next.guests)
        guest->leaving = false;
    move->write = true;
}

void send_errand(const struct scene *scene, struct move *move, enum errand_kind kind,
                 const char *owner, const char *model)
{
    struct errand *errand = &move->errand;
    errand->kind = kind;
    const struct change_record *change = &scene->berth->journal.change;
    errand->since = change->since;
    errand->untried = errand->since && errand->since == scene->recall->untried_since;
    errand->in_doubt = change->accepted || (!errand->untried && !change->waited);
    set_string(&errand->node, scene->berth->name);
    set_string(&errand->system_uuid, scene->berth->system_uuid);
    set_string(&errand->owner, owner);
    set_string(&errand->model, model);
    for_each_guest (guest, &scene->berth->journal.guests) {
        errand->count += model && model_equals(guest->model, model) && !guest->leaving;
        if (guest->block && (kind == ERRAND_ATTACH   ? !guest->shown
                             : kind == ERRAND_DETACH ? guest->leaving
                                                     : kind == ERRAND_CHECK))
            strings_add(&errand->blocks, guest->block);
    }
}

const struct report *report_of(const struct scene *scene)
{
    const struct berth *berth = scene->berth;
    return berth->report.since == berth->journal.change.since ? &berth->report : NULL;
}

static bool has_cards_of(const struct guests *guests, const char *owner)
{
    for_each_guest (guest, guests)
        if (streq(guest->owner, owner))
            return true;
    return false;
}

/* Takes over cards that the old operator attached, or that an earlier Node of this name had. */
static void adopt(const struct scene *scene, struct move *move)
{
    struct guests *guests = &move->next.guests;
    for (size_t i = 0; i < scene->n_claims; i++) {
        const struct claim *claim = &scene->claims[i];
        if (!streq(claim->node, scene->berth->name) || has_cards_of(guests, claim->owner))
            continue;
        for_each_guest (guest, &claim->inherited) {
            if (guests->count == MAX_CARDS)
                return;
            struct guest copy = *guest;
            copy.uuid = guests_find(guests, copy.uuid) ? NULL : copy.uuid;
            guests_add(guests, copy);
            /* A change that does nothing, and so takes off the label that the operator leaves. */
            if (!move->next.change.step && scene->berth->reservation &&
                may_reserve(scene, claim->owner))
                begin_change(scene, move, claim->owner, STEP_RECOUNT);
            move->write = true;
        }
    }
}

/* A card that came with no UUID gets one from the fabric or its request, never from a guess. */
static void name_card(const struct scene *scene, struct move *move, struct guest *guest)
{
    const struct claim *claim = claim_of(scene, guest->owner);
    const struct cards *cards = &scene->node->offer.cards;
    AUTO(strings) named = {0};
    strings_split(&named, claim ? claim->named : NULL);
    for (size_t i = 0; !guest->uuid && i < cards->count; i++) {
        const struct card *card = &cards->items[i];
        if ((guest_is_hinted(guest, card->uuid) || strings_has(&named, card->uuid)) &&
            model_matches(guest->model, card->type) && text_is_name(card->uuid) &&
            !guests_find(&move->next.guests, card->uuid)) {
            guest->uuid = xstrdup(card->uuid);
            move->write = true;
        }
    }
}

static void keep_books(const struct scene *scene, struct move *move)
{
    for_each_guest (guest, &move->next.guests) {
        if (!guest->uuid && !move->next.change.step && scene->node->offer.served)
            name_card(scene, move, guest);
        if (guest->shown && !guest->online && !guest->leaving && !guest_trouble(scene, guest))
            guest->online = move->write = true;
    }
}

static void check_health(const struct scene *scene, struct move *move)
{
    int64_t left = scene->recall->checked_at + scene->check_period - scene->now;
    if (!scene->names_cards || !move->next.guests.count)
        return;
    if (left <= 0)
        send_errand(scene, move, ERRAND_CHECK, NULL, NULL);
    else
        move->again_ms = move->again_ms ? min64(move->again_ms, left) : left;
}

void attach_plan(const struct scene *scene, struct move *move)
{
    static step_fn *const steps[N_STEPS] = {
        [STEP_SETTLE] = step_settle, [STEP_ATTACH] = step_attach,   [STEP_FIND] = step_find,
        [STEP_DRAIN] = step_leave,   [STEP_STOP] = step_leave,      [STEP_RELEASE] = step_leave,
        [STEP_DETACH] = step_leave,  [STEP_RECOUNT] = step_recount,
    };
    enum step step = scene->berth->journal.change.step;
    if (scene->berth->fault)
        return;
    journal_copy(&move->next, &scene->berth->journal);
    keep_books(scene, move);
    if (!step)
        adopt(scene, move);
    if (move->write)
        return;
    if (step)
        steps[step](scene, move);
    else if (!begin_detach(scene, move) && !begin_attach(scene, move))
        check_health(scene, move);
    if (step && is_overdue(scene) && !move->reason && !move->write)
        announce(move, true, "FabricOverdue", "the step %s for %s is past its deadline: %s",
                 step_names[step], move->next.change.owner, scene->recall->note.text);
}
