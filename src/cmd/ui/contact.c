#include "cmd/ui/contact.h"

#include "net/loop.h"

enum { ASK_EVERY_MS = 3000, ASK_TIMEOUT_MS = 5000, LONG_PAUSE_MS = 30000 };

static void on_reply(void *arg, const struct http_response *response)
{
    struct contact *contact = arg;
    struct kube_reply reply = kube_judge(&contact->cluster->kube, response);
    contact->is_asking = false;
    if (!reply.ok) {
        set_string(&contact->failure, reply.why.text);
        return;
    }
    contact->answered_at = wall_ms();
    if (contact->failure) {
        free(MOVE(contact->failure));
        watches_reconnect(&contact->cluster->kube);
    }
}

void contact_keep(struct contact *contact)
{
    struct kube *kube = &contact->cluster->kube;
    int64_t pause = llabs(wall_ms() - contact->asked_at);
    if (contact->is_asking || pause < ASK_EVERY_MS)
        return;
    /* A laptop may have slept, and be on another network. */
    if (contact->asked_at && pause > LONG_PAUSE_MS)
        watches_reconnect(kube);
    AUTO_FREE char *url = xprintf("%s/api/v1/nodes?limit=1", kube->config.server);
    struct http_request request = kube_request(kube, "GET", url);
    request.timeout_ms = ASK_TIMEOUT_MS;
    request.done = on_reply;
    request.arg = contact;
    contact->is_asking = true;
    contact->asked_at = wall_ms();
    http_send(&request);
}

char *contact_why_lost(const struct contact *contact)
{
    if (contact->failure)
        return xstrdup(contact->failure);
    const struct watch *broken = watches_broken(&contact->cluster->kube);
    if (!broken)
        return NULL;
    AUTO_FREE char *text = watch_describe(broken);
    return xprintf("cannot follow %s", text);
}
