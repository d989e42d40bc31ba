#include "kube/list.h"

#include "base/text.h"

enum { PAGE = 500, PAGE_TIMEOUT_MS = 60000 };

struct kube_list {
    struct kube *kube;
    char *url; /* NULL if there can be no further page */
    struct field_mask mask[3];
    struct json_reader *reader;
    struct http_call *call;
    struct error bad_body;
    json_item_fn *item;
    kube_list_fn *done;
    void *arg;
};

char *kube_query_url(const struct kube *kube, const struct kube_query *query)
{
    struct buf url = {0};
    buf_printf(&url, "%s%s%c", kube->config.server, query->path,
               strchr(query->path, '?') ? '&' : '?');
    if (query->fields) {
        buf_printf(&url, "fieldSelector=");
        text_add_url_encoded(&url, query->fields);
        buf_printf(&url, "&");
    }
    return buf_take(&url);
}

void kube_list_cancel(struct kube_list *list)
{
    if (!list)
        return;
    http_cancel(list->call);
    json_reader_free(list->reader);
    free(list->url);
    free(list);
}

static int on_chunk(void *arg, const char *bytes, size_t length)
{
    struct kube_list *list = arg;
    return json_reader_feed(list->reader, bytes, length, &list->bad_body);
}

static void fetch_page(struct kube_list *list, const char *token);

static void on_page(void *arg, const struct http_response *response)
{
    struct kube_list *list = arg;
    list->call = NULL;
    struct kube_list_end end = {kube_judge(list->kube, response), NULL, response->retry_after};
    AUTO_JSON *page = NULL;
    if (end.reply.ok)
        page = json_reader_finish(list->reader, &list->bad_body);
    if (*list->bad_body.text)
        end.reply = (struct kube_reply){.why = list->bad_body};
    const char *token = json_text_at(page, "metadata", "continue");
    if (token && *token && list->url) {
        fetch_page(list, token);
        return;
    }
    end.version = json_text_at(page, "metadata", "resourceVersion");
    list->done(list->arg, &end);
    kube_list_cancel(list);
}

static void send_request(struct kube_list *list, struct http_request *request)
{
    json_reader_free(list->reader);
    list->reader = json_reader_new(list->mask, list->item, list->arg);
    json_reader_allow(list->reader, JSON_MAX_STORED_VALUES);
    request->chunk = on_chunk;
    request->done = on_page;
    request->arg = list;
    list->call = http_send(request);
}

static void fetch_page(struct kube_list *list, const char *token)
{
    AUTO(buf) url = {0};
    buf_printf(&url, "%slimit=%d", list->url, PAGE);
    if (*token) {
        buf_printf(&url, "&continue=");
        text_add_url_encoded(&url, token);
    }
    struct http_request request = kube_request(list->kube, "GET", url.data);
    request.timeout_ms = PAGE_TIMEOUT_MS;
    send_request(list, &request);
}

static struct kube_list *list_new(struct kube *kube, const struct field_mask *mask,
                                  json_item_fn *item, kube_list_fn *done, void *arg)
{
    struct kube_list *list = NEW(kube_list);
    *list = (struct kube_list){.kube = kube,
                               .mask = {{.key = "metadata"}, {"items", mask, true}},
                               .item = item,
                               .done = done,
                               .arg = arg};
    return list;
}

struct kube_list *kube_list(struct kube *kube, const struct kube_query *query, json_item_fn *item,
                            kube_list_fn *done, void *arg)
{
    struct kube_list *list = list_new(kube, query->mask, item, done, arg);
    list->url = kube_query_url(kube, query);
    fetch_page(list, "");
    return list;
}

struct kube_list *kube_list_from(struct kube *kube, struct http_request request,
                                 const struct field_mask *mask, json_item_fn *item,
                                 kube_list_fn *done, void *arg)
{
    struct kube_list *list = list_new(kube, mask, item, done, arg);
    send_request(list, &request);
    return list;
}
