#include "simulate/workload.h"

int workload_add_machine(struct workload *workload, const char *name, struct offer *offer,
                         struct error *err)
{
    struct machine *machine = APPEND(workload->machines, workload->n_machines);
    *machine = (struct machine){xstrdup(name), *offer};
    *offer = (struct offer){0};
    workload->n_cards += machine->offer.cards.count;
    for (size_t i = 0; i < machine->offer.cards.count; i++)
        workload->card_memory += machine->offer.cards.items[i].memory;
    return workload->n_machines > MAX_MACHINES ? error_set(err, "more than %d nodes", MAX_MACHINES)
                                               : 0;
}

int workload_add_job(struct workload *workload, struct job job, struct error *err)
{
    *APPEND(workload->jobs, workload->n_jobs) = job;
    return workload->n_jobs > MAX_JOBS ? error_set(err, "more than %d pods", MAX_JOBS) : 0;
}

void job_done(struct job *job)
{
    pod_free(job->pod);
    json_decref(job->annotations);
}

void workload_done(struct workload *workload)
{
    for (size_t i = 0; i < workload->n_machines; i++) {
        free(workload->machines[i].name);
        offer_done(&workload->machines[i].offer);
    }
    for (size_t i = 0; i < workload->n_jobs; i++)
        job_done(&workload->jobs[i]);
    free(workload->machines);
    free(workload->jobs);
    *workload = (struct workload){0};
}

double workload_demand(const struct workload *workload, const struct pod *pod)
{
    double per_mib = (double)workload->n_cards / (double)max64(workload->card_memory, 1);
    double lasting = 0, peak = 0;
    for (size_t i = 0; i < pod->n_requests; i++) {
        const struct request *request = &pod->requests[i];
        double now = lasting + request->count * (request->memory ? request->memory * per_mib
                                                                 : request->percent / 100.0);
        lasting = request->kind == CONTAINER_INIT ? lasting : now;
        peak = now > peak ? now : peak;
    }
    return peak;
}

size_t workload_share_cards(struct workload *workload, int32_t percent)
{
    size_t count = 0;
    for (size_t i = 0; i < workload->n_jobs; i++) {
        const struct pod *pod = workload->jobs[i].pod;
        for (size_t r = 0; r < pod->n_requests; r++) {
            struct request *request = &pod->requests[r];
            if (request->count == 1 && request->percent == 100) {
                request->percent = percent;
                request->cores = request->cores ? percent : 0;
                count++;
            }
        }
    }
    return count;
}

void type_add_model(struct buf *out, const char *model)
{
    buf_add(out, "[", 1);
    for (; *model; model++)
        buf_add(out, *model == ',' ? " " : model, 1);
    buf_add(out, "]", 1);
}

void offer_add_cards(struct offer *offer, struct card card, int64_t count)
{
    card.cores = 100;
    card.healthy = true;
    for (card.index = 0; card.index < count; card.index++) {
        AUTO_FREE char *uuid = xprintf("%d", card.index);
        card.uuid = uuid;
        cards_add(&offer->cards, card);
    }
}

void figures_count(struct usage_figures *figures, const struct cards *cards)
{
    int used = 0;
    for (size_t i = 0; i < cards->count; i++) {
        const struct card *card = &cards->items[i];
        used += card->used.slots > 0;
        figures->allocated +=
            (double)min64(card->used.memory, card->memory) / (double)max64(card->memory, 1);
    }
    figures->cards_used += used;
    figures->nodes_used += used > 0;
}

void workload_note(struct strings *notes, size_t count, const char *what, const char *more)
{
    if (count) {
        char *text =
            xprintf("%s: %zu%s%s", what, count, more ? "; the first is " : "", more ? more : "");
        text_make_printable(text);
        *APPEND(notes->items, notes->count) = text;
    }
}
