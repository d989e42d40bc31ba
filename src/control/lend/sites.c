#include "control/lend/lend.h"

struct site *sites_find(const struct lend *lend, const char *name)
{
    struct site *site = NULL;
    if (name)
        HASH_FIND_STR(lend->sites, name, site);
    return site;
}

static struct site *need_site(struct lend *lend, const char *name)
{
    struct site *site = sites_find(lend, name);
    if (!site) {
        site = NEW(site);
        site->name = xstrdup(name);
        HASH_ADD_KEYPTR(hh, lend->sites, site->name, strlen(name), site);
    }
    return site;
}

/* May free the site. */
static void settle(struct lend *lend, struct site *site)
{
    if (site->uid || site->metric || site->devices) {
        lend_consider(lend, site);
        return;
    }
    HASH_DEL(lend->sites, site);
    free(site->name);
    free(site);
}

static void blame_annotation(struct lend *lend, const struct site *site, const struct error *err)
{
    if (site->strategy.enable && sync_is_leading(lend->control))
        event_raise(&lend->control->kube, (struct subject){"Node", NULL, site->name, site->uid},
                    true, "MalformedAnnotation", "%s", err->text);
}

void site_configure(struct lend *lend, struct site *site, const json_t *object)
{
    struct error err;
    site->config_epoch = lend->config_epoch;
    if (strategy_of_node(lend->config, json_at(object, "metadata"), &site->strategy, &err) < 0)
        blame_annotation(lend, site, &err);
}

void sites_put_node(struct lend *lend, const char *name, const json_t *object)
{
    struct site *site = need_site(lend, name);
    struct error err;
    set_string(&site->uid, json_text_at(object, "metadata", "uid"));
    site->node_went = !object;
    if (object)
        site_configure(lend, site, object);
    if (object && node_facts_read(object, &site->facts, &err) < 0)
        blame_annotation(lend, site, &err);
    settle(lend, site);
}

/* Takes `metric`, which may be NULL. */
static void set_metric(struct lend *lend, struct site *site, struct node_metric *metric)
{
    if (metric && (!site->metric || site->metric->updated_at != metric->updated_at))
        site->reported_at = now_ms();
    node_metric_free(site->metric);
    site->metric = metric;
    site->metric_epoch = lend->metric_epoch;
    site->node_went &= metric != NULL;
    site->ordered_at = 0;
    settle(lend, site);
}

static void set_devices(struct lend *lend, struct site *site, struct device_totals *devices)
{
    device_totals_free(site->devices);
    site->devices = devices;
    site->device_epoch = lend->device_epoch;
    settle(lend, site);
}

static struct site *site_of(struct lend *lend, const json_t *object)
{
    const char *name = json_text_at(object, "metadata", "name");
    return need_site(lend, name ? name : "");
}

/* Drops the NodeMetrics, or else the Devices, that the last list did not show. */
static void sweep(struct lend *lend, bool metrics)
{
    AUTO(strings) gone = {0};
    for (const struct site *site = lend->sites; site; site = site->hh.next)
        if (metrics ? site->metric && site->metric_epoch != lend->metric_epoch
                    : site->devices && site->device_epoch != lend->device_epoch)
            strings_add(&gone, site->name);
    for (size_t i = 0; i < gone.count; i++) {
        if (metrics)
            set_metric(lend, need_site(lend, gone.items[i]), NULL);
        else
            set_devices(lend, need_site(lend, gone.items[i]), NULL);
    }
}

static void put_metric(void *lend, json_t *object)
{
    set_metric(lend, site_of(lend, object), node_metric_read(object));
}

static void remove_metric(void *lend, json_t *object)
{
    set_metric(lend, site_of(lend, object), NULL);
}

static void listing_metrics(void *lend)
{
    ((struct lend *)lend)->metric_epoch++;
}

static void listed_metrics(void *lend)
{
    sweep(lend, true);
}

static void put_devices(void *lend, json_t *object)
{
    set_devices(lend, site_of(lend, object), device_totals_read(object));
}

static void remove_devices(void *lend, json_t *object)
{
    set_devices(lend, site_of(lend, object), NULL);
}

static void listing_devices(void *lend)
{
    ((struct lend *)lend)->device_epoch++;
}

static void listed_devices(void *lend)
{
    sweep(lend, false);
}

void sites_start(struct lend *lend)
{
    static const struct watch_handler metrics = {put_metric, remove_metric, listing_metrics,
                                                 listed_metrics};
    static const struct watch_handler devices = {put_devices, remove_devices, listing_devices,
                                                 listed_devices};
    struct kube *kube = &lend->control->kube;
    lend->metrics = watch_start(kube, &(struct kube_query){NODE_METRICS, NULL, node_metric_shape},
                                &metrics, lend);
    lend->devices =
        watch_start(kube, &(struct kube_query){DEVICES, NULL, device_shape}, &devices, lend);
}
