#include "agent/slices/slices.h"
#include "base/log.h"

/* Kubelet says nothing when it has taken a list in, so its checkpoint is polled. */
enum { FIRST_POLL_MS = 5, LONGEST_POLL_MS = 2000, PROD_MS = 250 };

/* The device plugin of one resource. It stays, with an empty list, when its last slice goes. */
struct outlet {
    char *resource;
    struct desk desk;
    struct plugin *plugin;
    Dp__DeviceList *draft;
    struct outlet *next;
};

static void link_changed(void *arg)
{
    struct slices *slices = arg;
    slices->unheard_since = 0;
    slices_wake(slices, 0);
}

static struct outlet *need_outlet(struct slices *slices, const struct layout *layout,
                                  const struct cut *cut)
{
    AUTO_FREE char *resource = cut_resource(layout, cut);
    for (struct outlet *outlet = slices->outlets; outlet; outlet = outlet->next)
        if (streq(outlet->resource, resource))
            return outlet;
    AUTO_FREE char *socket = xprintf("kerf-%s.sock", strchr(resource, '/') + 1);
    struct outlet *outlet = NEW(outlet);
    outlet->resource = MOVE(resource);
    outlet->desk = (struct desk){.kubelet = &slices->agent->kubelet,
                                 .resource = outlet->resource,
                                 .grant = handout_grant,
                                 .steer = handout_steer,
                                 .link_changed = link_changed,
                                 .arg = slices};
    outlet->plugin = plugin_start(slices->agent->plugin_dir, socket, outlet->resource, &desk_kind,
                                  &outlet->desk);
    outlet->draft = message_new(&dp__device_list__descriptor);
    outlet->next = slices->outlets;
    return slices->outlets = outlet;
}

/* False while kubelet is connected, and has yet to show a change. */
static bool offer(struct slices *slices, struct stock *stock, struct cut *cut,
                  const struct admission *kubelet)
{
    const struct agent *agent = slices->agent;
    const struct layout *layout = stock_layout(stock);
    const struct gpu *gpu = gpus_find(&agent->gpus, stock->uuid);
    struct seat *seat = &stock->seats[cut->start];
    struct outlet *outlet = need_outlet(slices, layout, cut);
    AUTO_FREE char *id = slice_device_id(layout, cut);
    bool healthy = stock_is_healthy(slices, stock), linked = plugin_is_linked(outlet->plugin);
    if (seat->stage == STAGE_OFFERED)
        device_list_add(outlet->draft, id, healthy,
                        gpu && agent->settings.numa_topology ? gpu->facts.numa : -1);
    bool wanted = seat->stage == STAGE_OFFERED && healthy;
    seat->registered = linked && strings_has(&kubelet->registered, id);
    cut->listed = seat->registered && wanted;
    return !linked || seat->registered == wanted;
}

void outlets_update(struct slices *slices, const struct admission *kubelet)
{
    struct error err;
    if (handout_write_cdi(slices, &err) < 0)
        log_warn("there is no CDI spec for the slices: %s", err.text);
    for (struct outlet *outlet = slices->outlets; outlet; outlet = outlet->next)
        outlet->draft = message_new(&dp__device_list__descriptor);
    bool heard = true;
    for_each_stock(stock, slices)
        for_each_cut(cut, stock_layout(stock)) if (stock->held == MODE_MPS || cut->uuid) heard &=
        offer(slices, stock, cut, kubelet);
    for (struct outlet *outlet = slices->outlets; outlet; outlet = outlet->next)
        plugin_set_devices(outlet->plugin, MOVE(outlet->draft));
    if (heard || !slices->unheard_since)
        slices->prodded_at = slices->unheard_since = heard ? 0 : now_ms();
    if (heard)
        return;
    int64_t pause = min64(FIRST_POLL_MS + (now_ms() - slices->unheard_since) / 4, LONGEST_POLL_MS);
    if (now_ms() - slices->prodded_at >= PROD_MS) {
        slices->prodded_at = now_ms();
        inventory_prod_kubelet(slices->agent);
    }
    slices_wake(slices, pause);
}

void outlets_stop(struct slices *slices)
{
    for (struct outlet *outlet = slices->outlets; outlet; outlet = outlet->next)
        plugin_stop(outlet->plugin);
}
