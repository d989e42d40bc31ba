#include "model/grant.h"

enum { MAX_GRANTS = 1024 };

void grants_add(struct grants *grants, struct grant grant)
{
    grant.uuid = xstrdup(grant.uuid);
    *APPEND(grants->items, grants->count) = grant;
}

void grants_done(struct grants *grants)
{
    for (size_t i = 0; i < grants->count; i++)
        free(grants->items[i].uuid);
    free(grants->items);
    *grants = (struct grants){0};
}

struct load grants_load(const struct grants *grants, const char *uuid, bool started)
{
    struct load running = {0}, now = {0}, peak = {0};
    for (size_t i = 0; i < grants->count; i++) {
        const struct grant *grant = &grants->items[i];
        if (i == 0 || grant->position != grant[-1].position)
            now = running;
        if ((uuid && !streq(grant->uuid, uuid)) || (started && grant->kind == CONTAINER_INIT))
            continue;
        load_add(&now, grant_load(grant));
        if (grant->kind != CONTAINER_INIT)
            running = now;
        peak = (struct load){max64(peak.slots, now.slots), max64(peak.memory, now.memory),
                             max64(peak.cores, now.cores)};
    }
    return peak;
}

char *grants_encode(const struct grants *grants, size_t n_containers)
{
    struct buf text = {0};
    size_t i = 0;
    for (size_t position = 0; position < n_containers; position++) {
        for (; i < grants->count && grants->items[i].position == position; i++)
            buf_printf(&text, "%s,NVIDIA,%d,%d:", grants->items[i].uuid, grants->items[i].memory,
                       grants->items[i].cores);
        buf_printf(&text, ";");
    }
    return buf_take(&text);
}

static int decode_card(struct grants *grants, char *text, size_t position, struct error *err)
{
    char *fields[4];
    for (size_t i = 0; i < LENGTH(fields); i++)
        if (!(fields[i] = strsep(&text, ",")))
            return error_set(err, "expected uuid,NVIDIA,MiB,cores");
    int64_t memory, cores;
    if (!*fields[0]) /* old HAMi's filler for a container without cards */
        return 0;
    if (!text_is_name(fields[0]))
        return error_set(err, "\"%.64s\" is not a UUID", fields[0]);
    if (!text_to_int(fields[2], 0, INT32_MAX, &memory))
        return error_set(err, "memory \"%.32s\" is not a number of MiB", fields[2]);
    if (!text_to_int(fields[3], 0, INT32_MAX, &cores))
        return error_set(err, "cores \"%.32s\" is not a percentage", fields[3]);
    if (grants->count == MAX_GRANTS || position > UINT16_MAX)
        return error_set(err, "too many entries");
    for (size_t i = grants->count; i > 0 && grants->items[i - 1].position == position; i--)
        if (streq(grants->items[i - 1].uuid, fields[0]))
            return error_set(err, "%s is named twice", fields[0]);
    grants_add(grants, (struct grant){fields[0], (int32_t)memory, (int32_t)cores,
                                      (uint16_t)position, CONTAINER_APP});
    return 0;
}

int grants_decode(struct grants *grants, const char *text, struct error *err)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = text_trim(copy), *entry, *card;
    for (size_t position = 0; (entry = strsep(&rest, ";")); position++) {
        while ((card = strsep(&entry, ":"))) {
            if (*card && decode_card(grants, card, position, err) < 0) {
                grants_done(grants);
                return error_wrap(err, "entry %zu", position + 1);
            }
        }
    }
    return 0;
}

bool grants_match(struct grants *grants, const struct request *requests, size_t n_requests)
{
    size_t i = 0;
    for (size_t r = 0; r < n_requests; r++) {
        size_t first = i, wanted = (size_t)requests[r].count;
        while (r + 1 < n_requests && requests[r + 1].position == requests[r].position)
            wanted +=
                (size_t)requests[++r].count; /* a container can ask for several kinds of unit */
        while (i < grants->count && grants->items[i].position == grants->items[first].position)
            i++;
        if (i - first != wanted)
            return false;
    }
    if (i != grants->count)
        return false;
    struct grant *grant = grants->items;
    for (size_t r = 0; r < n_requests; r++) {
        for (int n = 0; n < requests[r].count; n++, grant++) {
            grant->position = requests[r].position;
            grant->kind = requests[r].kind;
        }
    }
    return true;
}
