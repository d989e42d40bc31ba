/* The table of providers, and the client's settings: the endpoint, the provider's own, the Secret.
 */
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "features/fabric/client/client.h"

#define SUNFISH_ENDPOINT "composition-service.cro-system.svc.cluster.local:5060"
#define FTI_SECRET "composable-resource-operator-system/credentials"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

enum { MOST_SECRET = 1 << 20 };

static bool is_set(const char *text)
{
    return text && *text;
}

static const char *or_variable(const char *given, const char *variable, const char *usual)
{
    if (is_set(given))
        return given;
    if (is_set(getenv(variable)))
        return getenv(variable);
    return usual;
}

/*
 * Sets the manager's origin to "SCHEME://HOST[:PORT]", and returns the rest of the endpoint, which
 * the caller frees. The endpoint may omit the scheme. NULL if it has no host.
 */
static char *split_endpoint(struct fabric_client *fabric, const char *endpoint, const char *scheme)
{
    AUTO_FREE char *copy = xstrdup(text_or(endpoint, ""));
    const char *host = text_trim(copy);
    if (strncasecmp(host, "https://", 8) == 0)
        scheme = "https://";
    if (strncasecmp(host, scheme, strlen(scheme)) == 0)
        host += strlen(scheme);
    size_t length = strspn(host, NAME_CHARACTERS ":[]");
    if (!length || host[length - 1] == ':')
        return NULL;
    fabric->origins[FABRIC_MANAGER] = xprintf("%s%.*s", scheme, (int)length, host);
    return xstrdup(host + length);
}

/* The endpoint may end in the service's root. */
static int set_redfish_origin(struct fabric_client *fabric, const char *endpoint,
                              const char *scheme, struct error *err)
{
    AUTO_FREE char *rest = split_endpoint(fabric, endpoint, scheme);
    if (!rest || !text_starts(REDFISH_ROOT, rest))
        return error_set(err, "the fabric's endpoint: expected %sHOST[:PORT]", scheme);
    return 0;
}

static int configure_sunfish(struct fabric_client *fabric, const struct fabric_options *options,
                             struct error *err)
{
    return set_redfish_origin(fabric,
                              or_variable(options->endpoint, "SUNFISH_ENDPOINT", SUNFISH_ENDPOINT),
                              "http://", err);
}

static int configure_redfish(struct fabric_client *fabric, const struct fabric_options *options,
                             struct error *err)
{
    if (!is_set(options->secret_dir))
        return error_set(err, "Redfish needs --fabric-secret-dir (the chart's fabric.secret)");
    fabric->secret_dir = xstrdup(options->secret_dir);
    return set_redfish_origin(fabric, options->endpoint, "https://", err);
}

static int set_fti_secret(struct fabric_client *fabric, const struct fabric_options *options,
                          struct error *err)
{
    if (is_set(options->secret_dir) && is_set(options->fti_secret))
        return error_set(err, "fabric.secret and fabric.fti.secret: expected only one of them");
    if (is_set(options->secret_dir)) {
        fabric->secret_dir = xstrdup(options->secret_dir);
        return 0;
    }
    AUTO_FREE char *namespace =
        xstrdup(is_set(options->fti_secret) ? options->fti_secret : FTI_SECRET);
    char *name = strchr(namespace, '/');
    if (name)
        *name++ = '\0';
    if (!name || !text_is_name(namespace) || !text_is_name(name))
        return error_set(err, "fabric.fti.secret: expected NAMESPACE/NAME");
    fabric->secret_path = xprintf("/api/v1/namespaces/%s/secrets/%s", namespace, name);
    return 0;
}

/* The operator appends its paths to the endpoint, which may thus end in a path of its own. */
static int configure_fti(struct fabric_client *fabric, const struct fabric_options *options,
                         struct error *err)
{
    AUTO_FREE char *rest =
        split_endpoint(fabric, or_variable(options->endpoint, "FTI_CDI_ENDPOINT", ""), "https://");
    if (!rest || rest[strspn(rest, NAME_CHARACTERS "/")])
        return error_set(
            err, "fabric.endpoint, or FTI_CDI_ENDPOINT: expected [https://]HOST[:PORT][/PATH]");
    if (text_ends(rest, "/"))
        rest[strlen(rest) - 1] = '\0';
    AUTO_FREE char *origin = fabric->origins[FABRIC_MANAGER];
    fabric->origins[FABRIC_MANAGER] = xprintf("%s%s", origin, rest);
    struct fti_settings *fti = &fabric->fti;
    fti->tenant_uuid = or_variable(options->tenant_uuid, "FTI_CDI_TENANT_ID", "");
    fti->cluster_uuid = or_variable(options->cluster_uuid, "FTI_CDI_CLUSTER_ID", "");
    if (!text_is_name(fti->tenant_uuid))
        return error_set(err, "fabric.fti.tenant, or FTI_CDI_TENANT_ID: expected a UUID");
    bool needs_cluster = fabric->provider.next == fti_cm_next;
    if ((needs_cluster || *fti->cluster_uuid) && !text_is_name(fti->cluster_uuid))
        return error_set(err, "fabric.fti.cluster, or FTI_CDI_CLUSTER_ID: expected a UUID");
    return set_fti_secret(fabric, options, err);
}

static int configure_nec(struct fabric_client *fabric, const struct fabric_options *options,
                         struct error *err)
{
    AUTO_FREE char *rest =
        split_endpoint(fabric, or_variable(options->endpoint, "NEC_CDIM_IP", ""), "http://");
    AUTO_FREE char *host = MOVE(fabric->origins[FABRIC_MANAGER]);
    if (!rest || !text_starts("/", rest) ||
        (strchr(strchr(host, '/'), ':') && !text_ends(host, "]")))
        return error_set(err, "fabric.endpoint, or NEC_CDIM_IP: expected a host with no port");
    int64_t manager_port, apply_port;
    if (!text_to_int(or_variable(options->manager_port, "CONFIGURATION_MANAGER_PORT", ""), 1, 65535,
                     &manager_port))
        return error_set(err, "fabric.nec.configurationManagerPort, or CONFIGURATION_MANAGER_PORT: "
                              "expected a port");
    if (!text_to_int(or_variable(options->apply_port, "LAYOUT_APPLY_PORT", ""), 1, 65535,
                     &apply_port))
        return error_set(err, "fabric.nec.layoutApplyPort, or LAYOUT_APPLY_PORT: expected a port");
    fabric->origins[FABRIC_MANAGER] = xprintf("%s:%d", host, (int)manager_port);
    fabric->origins[FABRIC_APPLIER] = xprintf("%s:%d", host, (int)apply_port);
    return 0;
}

/* FTI's and NEC's times are the operator's. */
static const struct fabric_provider providers[] = {
    {"redfish", NULL, redfish_next, configure_redfish, LOGIN_SESSION, 60000, .names_cards = true},
    {"sunfish", NULL, sunfish_next, configure_sunfish, LOGIN_NONE, .call_ms = 60000},
    {"FTI_CDI", "CM", fti_cm_next, configure_fti, LOGIN_TOKEN, 60000, .names_cards = true,
     .asks_once = true},
    {"FTI_CDI", "FM", fti_fm_next, configure_fti, LOGIN_TOKEN, 180000, .names_cards = true,
     .asks_once = true},
    {"NEC", NULL, nec_next, configure_nec, LOGIN_NONE, 30000, .names_cards = true,
     .asks_once = true, .lacks_uuids = true},
};

static void warn_of_unused(const struct fabric_provider *provider,
                           const struct fabric_options *options)
{
    if (provider->configure != configure_fti &&
        (is_set(options->fti_api) || is_set(options->tenant_uuid) ||
         is_set(options->cluster_uuid) || is_set(options->fti_secret)))
        log_warn("fabric.fti (--fabric-fti-*) has no effect with the provider %s", provider->name);
    if (provider->configure != configure_nec &&
        (is_set(options->apply_port) || is_set(options->manager_port)))
        log_warn("fabric.nec (--fabric-nec-*) has no effect with the provider %s", provider->name);
    if (provider->login == LOGIN_NONE && is_set(options->secret_dir))
        log_warn("fabric.secret has no effect: the provider %s has no login", provider->name);
    if (is_set(getenv("NEC_PROVISIONAL_GPU_UUID")))
        log_warn(
            "NEC_PROVISIONAL_GPU_UUID has no effect: kerf learns each card's UUID on its node");
}

int fabric_client_open(struct fabric_client *fabric, const struct fabric_options *options,
                       struct error *err)
{
    const char *name = or_variable(options->provider, "CDI_PROVIDER_TYPE", "");
    const char *api = or_variable(options->fti_api, "FTI_CDI_API_TYPE", "");
    error_write(&fabric->why_none, "kerf has no fabric: set the chart's fabric.provider, or "
                                   "--fabric-provider of kerf control");
    bool is_known = !*name;
    for (const struct fabric_provider *row = providers; row < providers + LENGTH(providers);
         row++) {
        if (strcasecmp(row->name, name) != 0)
            continue;
        is_known = true;
        if (row->api && strcasecmp(row->api, api) != 0) {
            error_write(
                &fabric->why_none,
                "kerf has no fabric: fabric.fti.api, or FTI_CDI_API_TYPE: expected CM or FM");
            continue;
        }
        fabric->provider = *row;
        if (row->configure(fabric, options, err) == 0) {
            fabric->next = row->next;
            warn_of_unused(row, options);
            return 0;
        }
        fabric->provider = (struct fabric_provider){0};
        /* Installs that name these with no settings, to leave requests to the operator, must start.
         */
        if (!row->asks_once)
            return -1;
        error_write(&fabric->why_none, "kerf has no fabric: %s", err->text);
        break;
    }
    if (!is_known)
        return error_set(
            err, "the fabric provider \"%.40s\": expected redfish, sunfish, fti_cdi or nec", name);
    if (*name)
        log_warn("%s", fabric->why_none.text);
    return 0;
}

/* The keys of the Secret. Redfish has the first two. */
static const struct secret_key {
    const char *name;
    size_t offset;
} secret_keys[] = {
    {"username", offsetof(struct fabric_credentials, user)},
    {"password", offsetof(struct fabric_credentials, password)},
    {"realm", offsetof(struct fabric_credentials, realm)},
    {"client_id", offsetof(struct fabric_credentials, client_id)},
    {"client_secret", offsetof(struct fabric_credentials, client_secret)},
};

static char **slot_of(struct fabric_client *fabric, const struct secret_key *key)
{
    return (char **)((char *)&fabric->credentials + key->offset);
}

void fabric_client_done(struct fabric_client *fabric)
{
    for (size_t i = 0; i < LENGTH(secret_keys); i++)
        free(*slot_of(fabric, &secret_keys[i]));
    char *texts[] = {fabric->origins[FABRIC_MANAGER],
                     fabric->origins[FABRIC_APPLIER],
                     fabric->secret_dir,
                     fabric->secret_path,
                     fabric->token,
                     fabric->tls.ca};
    for (size_t i = 0; i < LENGTH(texts); i++)
        free(texts[i]);
    json_decref(fabric->systems);
    *fabric = (struct fabric_client){0};
}

/*
 * Reads a key of the Secret, from `data` or else from its file, without the byte order mark and
 * line ends that an editor adds. A key that is absent and not `needed` leaves the slot as it is.
 */
static int read_item(const struct fabric_client *fabric, const json_t *data, const char *name,
                     bool needed, char **slot, struct error *err)
{
    AUTO(buf) text = {0};
    AUTO_FREE char *path = data ? NULL : path_join(fabric->secret_dir, name);
    bool exists = data ? base64_decode(json_text_at(data, name), &text) : file_exists(path);
    if (!exists && !needed)
        return 0;
    if (!exists && data)
        return error_set(err, "the Secret has no key %s", name);
    if (!data && file_read(path, MOST_SECRET, &text, err) < 0)
        return error_wrap(err, "the fabric's Secret");
    while (text.length && strchr("\r\n", text.data[text.length - 1]))
        text.data[--text.length] = '\0';
    const char *start = buf_text(&text);
    if (text_starts(start, BYTE_ORDER_MARK))
        start += strlen(BYTE_ORDER_MARK);
    set_string(slot, start);
    return 0;
}

/* CoHDI's own Secret has the authority as "certificate". A public client has no secret. */
static int read_items(struct fabric_client *fabric, const json_t *data, struct error *err)
{
    bool is_fti = fabric->provider.login == LOGIN_TOKEN;
    free(MOVE(fabric->tls.ca));
    if ((is_fti && read_item(fabric, data, "certificate", false, &fabric->tls.ca, err) < 0) ||
        read_item(fabric, data, "ca.crt", false, &fabric->tls.ca, err) < 0)
        return -1;
    if (is_fti && !is_set(fabric->tls.ca))
        free(MOVE(fabric->tls.ca));
    set_string(&fabric->credentials.client_secret, "");
    for (size_t i = 0; i < (is_fti ? LENGTH(secret_keys) : 2); i++) {
        char **slot = slot_of(fabric, &secret_keys[i]);
        if (read_item(fabric, data, secret_keys[i].name, slot != &fabric->credentials.client_secret,
                      slot, err) < 0)
            return -1;
    }
    return 0;
}

int fabric_client_read_secret(struct fabric_client *fabric, struct error *err)
{
    if (!fabric->secret_dir)
        return 0;
    return read_items(fabric, NULL, err);
}

int fabric_client_take_secret(struct fabric_client *fabric, const struct buf *body,
                              struct error *err)
{
    static const struct field_mask mask[] = {KEEP("data"), {0}};
    AUTO_JSON *secret = json_read(buf_text(body), body->length, mask, err);
    if (!json_is_object(json_at(secret, "data")))
        return error_set(err, "the Secret is empty");
    return read_items(fabric, json_at(secret, "data"), err);
}
