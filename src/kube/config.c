#include "kube/config.h"

#include <curl/curl.h>
#include <strings.h>

#include "base/file.h"

#define ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount/"

static const struct {
    bool of_user;
    const char *file_key, *data_key;
    size_t offset;
} credentials[N_CREDENTIALS] = {
    {false, "certificate-authority", "certificate-authority-data",
     offsetof(struct kube_config, tls.ca)},
    {true, "client-certificate", "client-certificate-data", offsetof(struct kube_config, tls.cert)},
    {true, "client-key", "client-key-data", offsetof(struct kube_config, tls.key)},
    {true, "tokenFile", "token", offsetof(struct kube_config, token)},
};

static char **credential(struct kube_config *config, int which)
{
    return (char **)((char *)config + credentials[which].offset);
}

int kube_config_refresh(struct kube_config *config, struct error *err)
{
    int result = 0;
    for (int i = 0; i < N_CREDENTIALS; i++) {
        AUTO(buf) text = {0};
        if (config->files[i] && file_read(config->files[i], 1 << 20, &text, err) < 0)
            result = -1;
        else if (text.length)
            set_string(credential(config, i), text_trim(text.data));
    }
    return result;
}

/* A key's text, or NULL if it has none. */
static const char *text_of(struct yaml *yaml, const yaml_node_t *map, const char *key)
{
    const yaml_node_t *node = yaml_get(yaml, map, key);
    const char *text = yaml_is_null(node) ? NULL : yaml_text(node);
    return text && *text ? text : NULL;
}

/* Finds `- name: NAME` in the list `KINDs`, and gives what stands under its key `KIND`. */
static int find_named(struct yaml *yaml, const char *kind, const yaml_node_t *referrer,
                      const char *key, yaml_node_t **ret, struct error *err)
{
    AUTO_FREE char *plural = xprintf("%ss", kind);
    const char *name = text_of(yaml, referrer, key);
    const yaml_node_t *list = yaml_get(yaml, yaml_root(yaml), plural);
    for (size_t i = 0; name && i < yaml_count(list); i++) {
        const yaml_node_t *item = yaml_item(yaml, list, i);
        if (streq(text_of(yaml, item, "name"), name)) {
            *ret = yaml_get(yaml, item, kind);
            return 0;
        }
    }
    if (name)
        error_write(err, "%s: there is no %s named \"%.64s\"", key, kind, name);
    else
        error_write(err, "%s: not set", key);
    return yaml_blame(yaml, name ? yaml_get(yaml, referrer, key) : referrer, err);
}

static int read_credential(struct kube_config *config, int which, struct yaml *yaml,
                           const yaml_node_t *map, const char *folder, struct error *err)
{
    const char *key = credentials[which].data_key, *data = text_of(yaml, map, key);
    const char *file = text_of(yaml, map, credentials[which].file_key);
    AUTO(buf) decoded = {0};
    if (file && (!data || which == CREDENTIAL_TOKEN)) {
        config->files[which] = *file == '/' ? xstrdup(file) : path_join(folder, file);
    } else if (which == CREDENTIAL_TOKEN) {
        set_string(&config->token, data);
    } else if (base64_decode(data, &decoded)) {
        *credential(config, which) = buf_take(&decoded);
    } else if (data) {
        error_write(err, "%s: not base64", key);
        return yaml_blame(yaml, yaml_get(yaml, map, key), err);
    }
    return 0;
}

static int set_server(struct kube_config *config, const char *server, const char *tls_name)
{
    CURLU *url = curl_url();
    char *host = NULL, *port = NULL, *whole = NULL;
    bool good = server && !curl_url_set(url, CURLUPART_URL, server, CURLU_DEFAULT_SCHEME) &&
                !curl_url_get(url, CURLUPART_HOST, &host, 0) &&
                !curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
                !(tls_name && curl_url_set(url, CURLUPART_HOST, tls_name, 0)) &&
                !curl_url_get(url, CURLUPART_URL, &whole, 0);
    if (good) {
        config->server = xstrndup(whole, strlen(whole) - text_ends(whole, "/"));
        config->connect_to = tls_name ? xprintf("%s:%s", host, port) : NULL;
    }
    curl_free(host);
    curl_free(port);
    curl_free(whole);
    curl_url_cleanup(url);
    return good ? 0 : -1;
}

int kube_config_parse(struct kube_config *config, struct yaml *yaml, const char *folder,
                      struct error *err)
{
    yaml_node_t *context = NULL, *cluster = NULL, *user = NULL;
    if (find_named(yaml, "context", yaml_root(yaml), "current-context", &context, err) < 0 ||
        find_named(yaml, "cluster", context, "cluster", &cluster, err) < 0 ||
        (text_of(yaml, context, "user") && find_named(yaml, "user", context, "user", &user, err)))
        return -1;
    if (set_server(config, text_of(yaml, cluster, "server"),
                   text_of(yaml, cluster, "tls-server-name")) < 0) {
        error_write(err, "server: not a URL");
        return yaml_blame(yaml, cluster, err);
    }
    set_string(&config->proxy, text_of(yaml, cluster, "proxy-url"));
    config->tls.insecure = text_is_true(text_of(yaml, cluster, "insecure-skip-tls-verify"));
    for (int i = 0; i < N_CREDENTIALS; i++)
        if (read_credential(config, i, yaml, credentials[i].of_user ? user : cluster, folder, err))
            return -1;
    static const char *const unsupported[] = {"exec", "auth-provider", "username", "as"};
    for (size_t i = 0; i < LENGTH(unsupported); i++) {
        const yaml_node_t *node = yaml_get(yaml, user, unsupported[i]);
        if (!yaml_is_null(node)) {
            error_write(err, "%s: not supported; use a token or a client certificate",
                        unsupported[i]);
            return yaml_blame(yaml, node, err);
        }
    }
    return 0;
}

char *host_and_port(const char *host, const char *port)
{
    return strchr(host, ':') ? xprintf("[%s]:%s", host, port) : xprintf("%s:%s", host, port);
}

static int use_service_account(struct kube_config *config, struct error *err)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    if (!host || !port)
        return error_set(err, "not in a pod: give --kubeconfig FILE");
    AUTO_FREE char *address = host_and_port(host, port);
    config->server = xprintf("https://%s", address);
    config->files[CREDENTIAL_CA] = xstrdup(ACCOUNT "ca.crt");
    config->files[CREDENTIAL_TOKEN] = xstrdup(ACCOUNT "token");
    return 0;
}

static const char *choose_file(const char *given)
{
    const char *path = given ? given : getenv("KUBECONFIG");
    return path && *path ? path : NULL;
}

int kube_config_load(struct kube_config *config, const char *path, struct error *err)
{
    if (!(path = choose_file(path)))
        return use_service_account(config, err) < 0 ? -1 : kube_config_refresh(config, err);
    AUTO(yaml) yaml = {0};
    AUTO_FREE char *folder = path_folder(path);
    if (yaml_load(&yaml, path, err) < 0 || kube_config_parse(config, &yaml, folder, err) < 0)
        return -1;
    return kube_config_refresh(config, err);
}

void kube_config_done(struct kube_config *config)
{
    for (int i = 0; i < N_CREDENTIALS; i++) {
        free(*credential(config, i));
        free(config->files[i]);
    }
    free(config->server);
    free(config->connect_to);
    free(config->proxy);
    *config = (struct kube_config){0};
}

const char *kube_own_namespace(const char *kubeconfig)
{
    static struct buf name;
    struct error ignored;
    if (!name.length && !choose_file(kubeconfig))
        file_read(ACCOUNT "namespace", 253, &name, &ignored);
    return name.length ? text_trim(name.data) : "kube-system";
}
