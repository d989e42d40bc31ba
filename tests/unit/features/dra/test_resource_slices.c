/* The node's ResourceSlices, against a model of the API server that keeps every field. */
#include "features/dra/agent/resource_slices.h"
#include "net/loop.h"
#include "support.h"

static json_t *node, *store;
static struct informer_spec watch_spec;
static size_t n_cards, n_writes;
static bool is_healthy = true;

static char uuid[] = "GPU-a", type[] = "NVIDIA T4";
static const struct device card = {.uuid = uuid, .type = type, .memory = 15000, .reserved = 360};

bool node_devices_are_known(UNUSED const struct agent *agent)
{
    return true;
}

void node_devices_list(UNUSED const struct agent *agent, struct node_devices *ret)
{
    while (ret->count < n_cards)
        *APPEND(ret->items, ret->count) =
            (struct node_device){dra_device_of_card(NULL, &card), is_healthy, !is_healthy};
}

const char *dra_plugin_why_unlinked(UNUSED const struct dra_plugin *plugin)
{
    return NULL;
}

struct informer *informer_start(UNUSED struct kube *kube, const struct informer_spec *spec)
{
    watch_spec = *spec;
    return NULL;
}

bool informer_is_synced(UNUSED const struct informer *informer)
{
    return true;
}

json_t *informer_store(UNUSED const struct informer *informer)
{
    return store;
}

json_t *informer_object(UNUSED const struct informer *informer)
{
    return node;
}

static void answer(const char *name, const char *text, kube_done_fn *done, void *arg)
{
    AUTO(buf) body = {0};
    buf_printf(&body, "%s", text);
    n_writes++;
    done(arg, &(struct kube_reply){200, true, .body = &body});
    watch_spec.changed(watch_spec.arg, name, NULL);
}

void kube_write(UNUSED struct kube *kube, const char *method, const char *path, UNUSED json_t *body,
                kube_done_fn *done, void *arg)
{
    assert_string_equal(method, "DELETE");
    json_object_del(store, strrchr(path, '/') + 1);
    answer(path, "", done, arg);
}

void kube_apply(UNUSED struct kube *kube, const char *path, json_t *object, kube_done_fn *done,
                void *arg)
{
    json_object_update_new(json_at(object, "metadata"), test_json("{'uid':'u','generation':1}"));
    json_object_set_new(store, strrchr(path, '/') + 1, object);
    AUTO_FREE char *text = json_write(object);
    answer(path, text, done, arg);
}

/* Returns the number of writes. */
static size_t publish(size_t count)
{
    static struct agent agent = {.options.node = "n"};
    static struct dra_driver driver = {.agent = &agent};
    n_cards = count;
    n_writes = 0;
    resource_slices_update(&driver);
    event_base_dispatch(loop_base());
    return n_writes;
}

static json_t *spec_of(int index)
{
    AUTO_FREE char *name = xprintf("n-gpu.nvidia.com-%d", index);
    return json_at(store, name, "spec");
}

TEST(many_devices_take_several_slices_of_one_new_generation)
{
    node = test_json("{'metadata':{'uid':'node'}}");
    store = test_json("{'left-behind':{'spec':{'pool':{'generation':7}}}}");
    assert_int_equal(publish(130), 4);
    assert_int_equal(json_object_size(store), 3);
    for (int i = 0; i < 3; i++) {
        assert_int_equal(json_array_size(json_at(spec_of(i), "devices")), i < 2 ? 64 : 2);
        assert_int_equal(json_int_at(spec_of(i), "pool", "resourceSliceCount"), 3);
        assert_int_equal(json_int_at(spec_of(i), "pool", "generation"), 8);
    }
    assert_int_equal(publish(130), 0);

    is_healthy = false;
    assert_int_equal(publish(1), 3);
    assert_int_equal(json_object_size(store), 1);
    assert_int_equal(json_int_at(spec_of(0), "pool", "generation"), 9);
    AUTO_JSON *taints = test_json("[{'key':'kerf.io/unhealthy','effect':'NoSchedule'},"
                                  "{'key':'kerf.io/cordoned','effect':'NoSchedule'}]");
    assert_true(
        json_equal(json_at(json_array_get(json_at(spec_of(0), "devices"), 0), "taints"), taints));
}

TEST(a_card_can_be_shared_by_whole_mebibytes_and_cores)
{
    AUTO_JSON *device =
        resource_slice_device(&(struct node_device){dra_device_of_card(NULL, &card), true, false});
    AUTO_JSON *capacity = test_json(
        "{'memory':{'value':'15360Mi','requestPolicy':{'default':'15360Mi','validRange':"
        "{'min':'1Mi','max':'15360Mi','step':'1Mi'}}},'cores':{'value':'100',"
        "'requestPolicy':{'default':'0','validRange':{'min':'0','max':'100','step':'1'}}}}");
    assert_true(json_equal(json_at(device, "capacity"), capacity));
    assert_true(json_is_true(json_at(device, "allowMultipleAllocations")));
    assert_null(json_at(device, "taints"));
}

TEST(a_drivers_version_becomes_a_semantic_one)
{
    static const char *const cases[][2] = {
        {"535.104.05", "535.104.5"}, {"550.90", "550.90.0"}, {"", NULL}, {"570.x", NULL}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO_FREE char *version = semantic_version(cases[i][0]);
        assert_true(streq(version, cases[i][1]));
    }
}

RUN_TESTS(T(many_devices_take_several_slices_of_one_new_generation),
          T(a_card_can_be_shared_by_whole_mebibytes_and_cores),
          T(a_drivers_version_becomes_a_semantic_one))
