#include "features/fabric/client/machine_id.h"

#define NODE_MACHINE "machine.openshift.io/machine"
#define MACHINE_HOST "metal3.io/BareMetalHost"
#define HOST_ID "cluster-manager.cdi.io/machine"

static const struct field_mask object_mask[] = {
    KEEP_IN("metadata", KEEP("name"),
            KEEP_IN("annotations", KEEP(NODE_MACHINE), KEEP(MACHINE_HOST), KEEP(HOST_ID))),
    KEEP_IN("spec", KEEP("providerID")),
    KEEP("kind"),
    {0},
};

static const struct linked_kind {
    const char *version, *plural;
} machine_kinds[N_MACHINE_KINDS] =
    {
        [OPENSHIFT_MACHINE] = {"machine.openshift.io/v1beta1", "machines"},
        [METAL3_MACHINE] = {"infrastructure.cluster.x-k8s.io/v1beta1", "metal3machines"},
},
  host_kind = {"metal3.io/v1alpha1", "baremetalhosts"};

enum fabric_outcome machine_unknown(const struct fabric_exchange *exchange)
{
    if (exchange->operation->kind == FABRIC_OP_CHOOSE)
        return FABRIC_UNKNOWN_NODE;
    return FABRIC_FAILED;
}

static json_t *read_object(struct fabric_exchange *exchange, char *path)
{
    return fabric_exchange_read(
        exchange,
        (struct fabric_call){.path = path, .service = FABRIC_KUBERNETES, .mask = object_mask});
}

static const json_t *read_node(struct fabric_exchange *exchange)
{
    AUTO_FREE char *path = xprintf("/api/v1/nodes/%s", exchange->operation->node);
    const json_t *node = read_object(exchange, path);
    if (json_is_null(node))
        return fabric_exchange_end(exchange, FABRIC_FAILED, "GET %s: not found", path);
    return node;
}

static const char *annotation_of(const json_t *object, const char *key)
{
    return text_or(json_text_at(object, "metadata", "annotations", key), "");
}

/* Ends the operation for an annotation that leads nowhere. */
static json_t *blame(struct fabric_exchange *exchange, const json_t *object, const char *key,
                     const char *why)
{
    return fabric_exchange_end(exchange, machine_unknown(exchange),
                               "%s %s: the annotation %s is \"%.100s\": %s",
                               text_or(json_text_at(object, "kind"), "the object"),
                               text_or(json_text_at(object, "metadata", "name"), ""), key,
                               annotation_of(object, key), why);
}

/* The object that an annotation of `from` names; JSON null if there is none of this kind. */
static const json_t *follow(struct fabric_exchange *exchange, const json_t *from, const char *key,
                            const struct linked_kind *kind)
{
    AUTO_FREE char *namespace = xstrdup(annotation_of(from, key));
    char *name = strchr(namespace, '/');
    if (name)
        *name++ = '\0';
    if (!name || !text_is_name(namespace) || !text_is_name(name))
        return blame(exchange, from, key, "expected NAMESPACE/NAME");
    AUTO_FREE char *path =
        xprintf("/apis/%s/namespaces/%s/%s/%s", kind->version, namespace, kind->plural, name);
    return read_object(exchange, path);
}

const char *machine_id_by_host(struct fabric_exchange *exchange, enum machine_kind first)
{
    const json_t *node = read_node(exchange), *machine = json_null(), *host = NULL;
    if (!node)
        return NULL;
    for (size_t i = 0; json_is_null(machine) && i < N_MACHINE_KINDS; i++)
        machine =
            follow(exchange, node, NODE_MACHINE, &machine_kinds[(first + i) % N_MACHINE_KINDS]);
    if (json_is_null(machine))
        blame(exchange, node, NODE_MACHINE, "there is no such Machine or Metal3Machine");
    else if (machine)
        host = follow(exchange, machine, MACHINE_HOST, &host_kind);
    if (json_is_null(host))
        blame(exchange, machine, MACHINE_HOST, "there is no such BareMetalHost");
    else if (host && !text_is_name(annotation_of(host, HOST_ID)))
        blame(exchange, host, HOST_ID, "expected the machine's UUID");
    else if (host)
        return annotation_of(host, HOST_ID);
    return NULL;
}

const char *machine_id_by_provider_id(struct fabric_exchange *exchange, const char *prefix)
{
    const json_t *node = read_node(exchange);
    if (!node)
        return NULL;
    const char *id = text_or(json_text_at(node, "spec", "providerID"), "");
    if (text_starts(id, prefix) && fabric_id_is_valid(id + strlen(prefix)))
        return id + strlen(prefix);
    fabric_exchange_end(exchange, machine_unknown(exchange),
                        "Node %s: spec.providerID is \"%.100s\": expected %sID",
                        exchange->operation->node, id, prefix);
    return NULL;
}
