#include "features/resize/model/forms.h"
#include "features/resize/model/names.h"
#include "features/resize/plan/resize.h"
#include "fuzz.h"

static void check_request(const char *text)
{
    struct resize_request request, again;
    struct error err;
    if (resize_request_parse(text, &request, &err) < 0)
        return;
    AUTO_FREE char *written = resize_request_encode(&request);
    if (strchr(text, ' ') || resize_request_parse(written, &again, &err) < 0 ||
        memcmp(&request, &again, sizeof again) != 0)
        abort();
}

static void check_notice(const char *text)
{
    struct reclaim_notice notice, again;
    if (!reclaim_notice_parse(text, &notice))
        return;
    AUTO_FREE char *written = reclaim_notice_encode(&notice);
    if (!reclaim_notice_parse(written, &again) || again.due != notice.due ||
        again.action != notice.action)
        abort();
}

static void check_policy(const char *text)
{
    AUTO_JSON *annotations =
        json_pack("{ss* ss*}", NAMESPACE_RECLAIM, text, NAMESPACE_RECLAIM_AFTER, strchr(text, '1'));
    struct reclaim_policy policy;
    struct error err;
    if (reclaim_policy_read(annotations, &policy, &err) == 0 && policy.after < 1)
        abort();
}

/* No order can give a container more than its booking. */
static void check_order(const char *text)
{
    static const char pod_text[] =
        "{\"metadata\":{\"name\":\"p\",\"namespace\":\"ns\",\"uid\":\"u\",\"annotations\":{"
        "\"hami.io/vgpu-devices-allocated\":\"a,NVIDIA,8000,30:;\"}},\"spec\":{\"nodeName\":\"n\","
        "\"containers\":[{\"name\":\"c\",\"resources\":{\"limits\":{\"nvidia.com/gpu\":1}}}]}}";
    struct error err;
    AUTO_JSON *object = json_read(pod_text, strlen(pod_text), NULL, &err);
    struct pod *pod = pod_read(object, fuzz_settings());
    resize_order_read(pod, text);
    const struct resize_order *order = resize_order_of(pod);
    if (order && (order->to.items->memory > 8000 || order->from.items->cores > 30))
        abort();
    if (order)
        free(resize_describe(pod, order));
    pod_free(pod);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    check_request(text);
    check_notice(text);
    check_policy(text);
    check_order(text);
    return 0;
}
