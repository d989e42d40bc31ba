#include "model/node_lock.h"

#include <time.h>

char *node_lock_text(const struct pod *pod, int64_t now_seconds)
{
    char stamp[32];
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ",
             gmtime_r(&(time_t){now_seconds}, &(struct tm){0}));
    return xprintf("%s,%s,%s", stamp, pod->namespace, pod->name);
}

bool node_lock_is_free(const char *text, const struct node *node, const struct pod *pod,
                       int64_t now_seconds)
{
    AUTO_FREE char *copy = xstrdup(text ? text : "");
    char *name = copy, *stamp = strsep(&name, ","), *namespace = strsep(&name, ",");
    if (now_seconds - timestamp_parse(stamp) > NODE_LOCK_SECONDS)
        return true;
    if (!name) /* HAMi before 2.4 names no holder */
        return false;
    for (const struct booking *booking = node->bookings; booking; booking = booking->next) {
        const struct pod *holder = booking->entry->pod;
        if (streq(holder->namespace, namespace) && streq(holder->name, name))
            return holder == pod;
    }
    /* HAMi's own scheduler may be about to bind it. */
    return now_seconds - timestamp_parse(stamp) > 5;
}
