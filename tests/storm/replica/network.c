#include "replica/network.h"

#include <utlist.h>

#include "base/text.h"
#include "checks/checks.h"
#include "clock.h"
#include "episode.h"
#include "faults.h"
#include "models/models.h"

enum { BOOKMARK_MS = 60000 };

struct packet {
    struct wire_message message; /* owns its text */
    int64_t sent_at, due;
    struct packet *prev, *next;
};

static int64_t server_down_until;

bool network_reaches_server(const struct replica *replica)
{
    return now_ms() >= server_down_until && now_ms() >= replica->isolated_until;
}

static void packet_free(struct packet *packet)
{
    free((char *)packet->message.text);
    free(packet);
}

static void discard_packets(struct exchange *exchange)
{
    for (struct packet *packet = MOVE(exchange->packets), *next; packet; packet = next) {
        next = packet->next;
        packet_free(packet);
    }
}

static void send_back(struct exchange *exchange, struct wire_message message)
{
    if (exchange->is_silent || exchange->is_dropped)
        return;
    struct packet *packet = NEW(packet);
    message.id = exchange->id;
    message.length = strlen(message.text);
    message.text = xstrdup(message.text);
    *packet = (struct packet){message, now_ms(), .due = now_ms() + exchange->reply_delay};
    if (!exchange->packets)
        timer_set(exchange->at_client, exchange->reply_delay);
    DL_APPEND(exchange->packets, packet);
}

static void send_failure(struct exchange *exchange, const char *why)
{
    send_back(exchange, (struct wire_message){REPLY, .text = why});
}

static void arrive_at_client(void *arg)
{
    struct exchange *exchange = arg;
    struct replica *replica = exchange->replica;
    struct packet *packet = exchange->packets;
    int64_t delay = max64(exchange->stalled_until, replica->isolated_until) - now_ms();
    delay = max64(delay, replica_thaw_delay(replica));
    if (delay > 0) {
        timer_set(exchange->at_client, delay);
        return;
    }
    DL_DELETE(exchange->packets, packet);
    if (exchange->packets)
        timer_set(exchange->at_client, exchange->packets->due - now_ms());
    bool shows_pods = text_starts(exchange->url, "/api/v1/pods?fieldSelector=status.phase%21");
    if (shows_pods && packet->message.status == 200 && packet->message.length &&
        !text_starts(packet->message.text, "{\"type\":\"ERROR\""))
        replica->knows_pods_as_of = packet->sent_at;
    replica_deliver(replica, packet->message);
    packet_free(packet);
}

/* An event that is replayed tells only of the time of its change. */
static void take_event(void *arg, const char *line, bool is_last)
{
    struct exchange *exchange = arg;
    send_back(exchange,
              (struct wire_message){is_last ? REPLY : CHUNK, .status = 200, .text = line});
    const char *version = strstr(line, "\"resourceVersion\":\"");
    if (version && exchange->packets && !exchange->is_silent && !strstr(line, "\"BOOKMARK\""))
        exchange->packets->prev->sent_at =
            store_change(strtoll(version + strlen("\"resourceVersion\":\""), NULL, 10))->at;
}

static void keep_watch(struct exchange *exchange)
{
    api_watch_bookmark(exchange->watch);
    if (now_ms() < exchange->watch_ends_at) {
        timer_set(exchange->at_server, min64(BOOKMARK_MS, exchange->watch_ends_at - now_ms()));
        return;
    }
    api_watch_close(MOVE(exchange->watch));
    send_back(exchange, (struct wire_message){REPLY, .status = 200, .text = ""});
}

static void open_watch(struct exchange *exchange)
{
    const char *timeout = strstr(exchange->url, "timeoutSeconds=");
    exchange->watch_ends_at = now_ms() + 1000 * strtoll(strchr(timeout, '=') + 1, NULL, 10);
    exchange->watch = api_watch_open(exchange->url, take_event, exchange);
    if (exchange->watch)
        timer_set(exchange->at_server, BOOKMARK_MS);
    else
        send_back(exchange, (struct wire_message){REPLY, .status = 404, .text = "{}"});
}

static void change_first(const struct exchange *exchange)
{
    AUTO_FREE char *url = xstrndup(exchange->url, strcspn(exchange->url, "?"));
    if (text_ends(url, "/binding") || text_ends(url, "/eviction") || text_ends(url, "/status"))
        *strrchr(url, '/') = '\0';
    api_write("PATCH",
              json_pack("{s{s{ss}}}", "metadata", "annotations", "example.com/changed",
                        timestamp_now().text),
              "%s", url);
}

bool is_for_fabric(const struct exchange *exchange)
{
    return text_starts(exchange->url, "/redfish/");
}

static struct api_reply serve(const struct exchange *exchange)
{
    if (is_for_fabric(exchange))
        return fabric_serve(exchange->body);
    if (exchange->meets_conflict)
        change_first(exchange);
    checks_begin_request(exchange);
    struct api_reply reply =
        api_call(exchange->method, exchange->url, exchange->content_type, exchange->body);
    checks_begin_request(NULL);
    return reply;
}

static void answer(struct exchange *exchange)
{
    AUTO(api_reply) reply = {0};
    bool is_shown = episode.is_traced && exchange->body && !text_ends(exchange->url, "/events");
    if (is_shown) {
        AUTO_FREE char *text = json_write(exchange->body);
        trace("%s %s %s %s", exchange->replica->name, exchange->method, exchange->url, text);
    }
    if (!exchange->is_never_served)
        reply = serve(exchange);
    if (is_shown && reply.status / 100 != 2)
        trace("that gets %d %s", reply.status, text_or(json_text_at(reply.body, "message"), ""));
    if (exchange->forced_status) {
        api_reply_done(&reply);
        reply = api_fail(exchange->forced_status, "a fault of the storm");
        reply.retry_after = exchange->forced_status == 429;
    }
    if (exchange->is_reset || !reply.status) {
        send_failure(exchange, "Connection reset by peer");
        return;
    }
    AUTO_FREE char *text = json_write(reply.body);
    send_back(exchange, (struct wire_message){REPLY, .status = reply.status,
                                              .retry_after = reply.retry_after, .text = text});
}

static void exchange_free(struct exchange *exchange)
{
    api_watch_close(exchange->watch);
    discard_packets(exchange);
    timer_free(exchange->at_server);
    timer_free(exchange->at_client);
    json_decref(exchange->body);
    free(exchange->method);
    free(exchange->url);
    free(exchange->content_type);
    free(exchange);
}

static void refuse(struct exchange *exchange)
{
    checks_note_fault(exchange);
    send_failure(exchange, "Connection refused");
}

static void arrive_at_server(void *arg)
{
    struct exchange *exchange = arg;
    exchange->has_arrived = true;
    if (exchange->watch)
        keep_watch(exchange);
    else if (now_ms() < server_down_until && !is_for_fabric(exchange))
        refuse(exchange);
    else if (api_is_watch(exchange->url) && !exchange->is_never_served)
        open_watch(exchange);
    else
        answer(exchange);
    if (exchange->is_dropped)
        exchange_free(exchange);
}

void network_send(struct replica *replica, const struct wire_message *request)
{
    const char *url = request->text + strlen(request->text) + 1;
    const char *type = url + strlen(url) + 1, *body = type + strlen(type) + 1;
    struct exchange *exchange = NEW(exchange);
    *exchange = (struct exchange){replica,
                                  request->id,
                                  xstrdup(request->text),
                                  xstrdup(strchr(strstr(url, "//") + 2, '/')),
                                  xstrdup(type),
                                  *body ? json_loads(body, 0, NULL) : NULL,
                                  replica->knows_pods_as_of,
                                  .at_server = timer_new(arrive_at_server, exchange),
                                  .at_client = timer_new(arrive_at_client, exchange)};
    if (*body && !exchange->body)
        violation("bad request", "%s %s has a body that is no JSON", exchange->method, url);
    exchange->request_delay = between(1, episode.latency_ms);
    exchange->reply_delay =
        between(1, api_is_watch(url) ? episode.watch_lag_ms : episode.latency_ms);
    DL_APPEND(replica->exchanges, exchange);
    checks_note_sent(exchange);
    if (now_ms() < replica->isolated_until)
        exchange->is_never_served = exchange->is_silent = true;
    else
        faults_meet_request(exchange);
    timer_set(exchange->at_server, exchange->request_delay);
}

static void drop(struct exchange *exchange)
{
    DL_DELETE(exchange->replica->exchanges, exchange);
    exchange->is_dropped = true;
    if (exchange->has_arrived)
        exchange_free(exchange);
}

void network_drop(struct replica *replica, int id)
{
    struct exchange *exchange;
    DL_SEARCH_SCALAR(replica->exchanges, exchange, id, id);
    if (exchange)
        drop(exchange);
}

void network_disconnect(struct replica *replica)
{
    struct exchange *exchange, *next;
    DL_FOREACH_SAFE (replica->exchanges, exchange, next)
        drop(exchange);
}

void network_reset(struct exchange *exchange)
{
    api_watch_close(MOVE(exchange->watch));
    timer_cancel(exchange->at_server);
    timer_cancel(exchange->at_client);
    discard_packets(exchange);
    if (chance(50)) {
        send_back(exchange, (struct wire_message){CHUNK, .status = 200, .text = "{\"type\":\"ADD"});
        if (exchange->packets)
            exchange->packets->sent_at = exchange->replica->knows_pods_as_of;
    }
    send_failure(exchange, "Connection reset by peer");
}

void network_restart_server(int64_t down_ms)
{
    server_down_until = max64(server_down_until, now_ms() + down_ms);
    for (size_t i = 0; i < N_REPLICAS; i++)
        for (struct exchange *each = replicas[i].exchanges; each; each = each->next)
            if (each->watch)
                network_reset(each);
}
