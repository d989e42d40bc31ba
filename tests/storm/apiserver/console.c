/*
 * A line in is {method, url, type, body}, and a line out is {status, body}. For a watch, the body
 * is the list of the events so far. The method COMPACT does what etcd does every five minutes.
 */
#include <stdio.h>

#include "apiserver/api.h"

static void add_event(void *events, const char *line, UNUSED bool is_last)
{
    json_array_append_new(events, json_loads(line, 0, NULL));
}

static struct api_reply serve(const json_t *request)
{
    const char *method = json_text_at(request, "method"), *url = json_text_at(request, "url");
    if (streq(method, "COMPACT")) {
        store_compact();
        return (struct api_reply){200, .body = json_object()};
    }
    if (!api_is_watch(url))
        return api_call(method, url, json_text_at(request, "type"), json_at(request, "body"));
    json_t *events = json_array();
    struct api_watch *watch = api_watch_open(url, add_event, events);
    int status = watch ? 200 : 404;
    api_watch_close(watch);
    return (struct api_reply){status, .body = events};
}

void console_serve(void)
{
    AUTO_FREE char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) > 0;) {
        AUTO_JSON *request = json_loads(line, 0, NULL);
        AUTO(api_reply) reply = serve(request);
        AUTO_FREE char *body = json_write(reply.body);
        printf("{\"status\":%d,\"body\":%s}\n", reply.status, body);
        fflush(stdout);
    }
}
