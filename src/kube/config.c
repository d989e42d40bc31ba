#include "kube/config.h"

#include <curl/curl.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"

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
    return result < 0 ? -1 : kube_config_run_command(config, err);
}

/* A key's text, or NULL if it has none. */
static const char *text_of(struct yaml *yaml, const yaml_node_t *map, const char *key)
{
    const yaml_node_t *node = yaml_get(yaml, map, key);
    const char *text = yaml_is_null(node) ? NULL : yaml_text(node);
    return text && *text ? text : NULL;
}

/* The files, in order. */
struct sources {
    struct source {
        struct yaml *yaml;
        const char *folder;
    } * items;
    size_t count;
};

/* A part of one of them. */
struct found {
    struct source in;
    const yaml_node_t *node;
};

static const char *found_text(struct found found, const char *key)
{
    return text_of(found.in.yaml, found.node, key);
}

/* Finds `- name: NAME` in the list `KINDs`. Unless `given`, the referrer's `key` has the name. */
static int find_named(struct sources sources, const char *kind, const char *given,
                      struct found referrer, const char *key, struct found *ret, struct error *err)
{
    AUTO_FREE char *plural = xprintf("%ss", kind);
    const char *name = given ? given : found_text(referrer, key);
    for (const struct source *in = sources.items; name && in < sources.items + sources.count;
         in++) {
        const yaml_node_t *list = yaml_get(in->yaml, yaml_root(in->yaml), plural);
        for (size_t i = 0; i < yaml_count(list); i++) {
            const yaml_node_t *item = yaml_item(in->yaml, list, i);
            if (streq(text_of(in->yaml, item, "name"), name)) {
                *ret = (struct found){*in, yaml_get(in->yaml, item, kind)};
                return 0;
            }
        }
    }
    if (given)
        return error_set(err, "--%s: there is no %s named \"%.64s\"", kind, kind, name);
    if (name)
        error_write(err, "%s: there is no %s named \"%.64s\"", key, kind, name);
    else
        error_write(err, "%s: not set", key);
    return yaml_blame(referrer.in.yaml,
                      name ? yaml_get(referrer.in.yaml, referrer.node, key) : referrer.node, err);
}

static int read_credential(struct kube_config *config, int which, struct found map,
                           struct error *err)
{
    const char *key = credentials[which].data_key, *data = found_text(map, key);
    const char *file = found_text(map, credentials[which].file_key);
    AUTO(buf) decoded = {0};
    if (file && (!data || which == CREDENTIAL_TOKEN)) {
        config->files[which] = *file == '/' ? xstrdup(file) : path_join(map.in.folder, file);
    } else if (which == CREDENTIAL_TOKEN) {
        set_string(&config->token, data);
    } else if (base64_decode(data, &decoded)) {
        *credential(config, which) = buf_take(&decoded);
    } else if (data) {
        error_write(err, "%s: not base64", key);
        return yaml_blame(map.in.yaml, yaml_get(map.in.yaml, map.node, key), err);
    }
    return 0;
}

static int read_command(struct kube_config *config, struct found user, struct error *err)
{
    struct yaml *yaml = user.in.yaml;
    const yaml_node_t *exec = yaml_get(yaml, user.node, "exec");
    const char *command = text_of(yaml, exec, "command"),
               *version = text_of(yaml, exec, "apiVersion");
    if (yaml_is_null(exec))
        return 0;
    if (!command || !version) {
        error_write(err, "exec: needs a command and an apiVersion");
        return yaml_blame(yaml, exec, err);
    }
    *APPEND(config->command.items, config->command.count) = *command != '/' && strchr(command, '/')
                                                                ? path_join(user.in.folder, command)
                                                                : xstrdup(command);
    const yaml_node_t *args = yaml_get(yaml, exec, "args"), *env = yaml_get(yaml, exec, "env");
    for (size_t i = 0; i < yaml_count(args); i++)
        if (yaml_text(yaml_item(yaml, args, i)))
            strings_add(&config->command, yaml_text(yaml_item(yaml, args, i)));
    for (size_t i = 0; i < yaml_count(env); i++) {
        const char *name = text_of(yaml, yaml_item(yaml, env, i), "name"),
                   *value = text_of(yaml, yaml_item(yaml, env, i), "value");
        if (name)
            *APPEND(config->environment.items, config->environment.count) =
                xprintf("%s=%s", name, value ? value : "");
    }
    bool interactive =
        isatty(STDIN_FILENO) && !streq(text_of(yaml, exec, "interactiveMode"), "Never");
    AUTO_FREE char *authority = config->tls.ca ? base64_encode(config->tls.ca) : NULL;
    AUTO_JSON *cluster = text_is_true(text_of(yaml, exec, "provideClusterInfo"))
                             ? json_pack("{ss ss*}", "server", config->server,
                                         "certificate-authority-data", authority)
                             : NULL;
    AUTO_JSON *info =
        json_pack("{ss ss s{sb sO*}}", "apiVersion", version, "kind", "ExecCredential", "spec",
                  "interactive", interactive, "cluster", cluster);
    AUTO_FREE char *text = json_write(info);
    *APPEND(config->environment.items, config->environment.count) =
        xprintf("KUBERNETES_EXEC_INFO=%s", text);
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

static int read_sources(struct kube_config *config, struct sources sources,
                        const struct kube_choice *choice, struct error *err)
{
    struct found root = {0}, context = {0}, cluster = {0}, user = {0};
    for (size_t i = 0; i < sources.count && !(i && found_text(root, "current-context")); i++)
        root = (struct found){sources.items[i], yaml_root(sources.items[i].yaml)};
    bool has_context = choice->context || !choice->cluster || found_text(root, "current-context");
    if ((has_context && find_named(sources, "context", choice->context, root, "current-context",
                                   &context, err) < 0) ||
        find_named(sources, "cluster", choice->cluster, context, "cluster", &cluster, err) < 0 ||
        ((choice->user || found_text(context, "user")) &&
         find_named(sources, "user", choice->user, context, "user", &user, err)))
        return -1;
    if (set_server(config, choice->server ? choice->server : found_text(cluster, "server"),
                   found_text(cluster, "tls-server-name")) < 0) {
        error_write(err, "server: not a URL");
        return choice->server ? -1 : yaml_blame(cluster.in.yaml, cluster.node, err);
    }
    set_string(&config->namespace, found_text(context, "namespace"));
    set_string(&config->proxy, found_text(cluster, "proxy-url"));
    config->tls.insecure = text_is_true(found_text(cluster, "insecure-skip-tls-verify"));
    for (int i = 0; i < N_CREDENTIALS; i++)
        if (read_credential(config, i, credentials[i].of_user ? user : cluster, err) < 0)
            return -1;
    static const char *const unsupported[] = {"auth-provider", "username", "as"};
    for (size_t i = 0; i < LENGTH(unsupported); i++) {
        const yaml_node_t *node = yaml_get(user.in.yaml, user.node, unsupported[i]);
        if (!yaml_is_null(node)) {
            error_write(err, "%s: not supported; use a token, a client certificate or exec",
                        unsupported[i]);
            return yaml_blame(user.in.yaml, node, err);
        }
    }
    return choice->token ? 0 : read_command(config, user, err);
}

int kube_config_parse(struct kube_config *config, struct yaml *yaml, const char *folder,
                      struct error *err)
{
    return read_sources(config, (struct sources){&(struct source){yaml, folder}, 1},
                        &(struct kube_choice){0}, err);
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

/* As for kubectl, a file that is only looked for need not exist. */
static void list_files(struct strings *paths, const char *given, bool at_terminal)
{
    AUTO_FREE char *list = xstrdup(choose_file(given) ? choose_file(given) : "");
    AUTO_FREE char *usual = getenv("HOME") ? path_join(getenv("HOME"), ".kube/config") : NULL;
    if (given || (*list && !strchr(list, ':'))) {
        strings_add(paths, list);
        return;
    }
    if (!*list && at_terminal && usual && file_exists(usual))
        strings_add(paths, usual);
    for (char *rest = list, *path; (path = strsep(&rest, ":"));)
        if (*path && file_exists(path))
            strings_add(paths, path);
}

static int read_files(struct kube_config *config, const struct strings *paths,
                      const struct kube_choice *choice, struct error *err)
{
    AUTO_FREE struct yaml *yamls = xcalloc(paths->count, sizeof *yamls);
    AUTO_FREE struct source *items = xcalloc(paths->count, sizeof *items);
    AUTO(strings) folders = {0};
    int result = 0;
    for (size_t i = 0; i < paths->count && result == 0; i++) {
        items[i] = (struct source){&yamls[i], *APPEND(folders.items, folders.count) =
                                                  path_folder(paths->items[i])};
        result = yaml_load(&yamls[i], paths->items[i], err);
    }
    if (result == 0)
        result = read_sources(config, (struct sources){items, paths->count}, choice, err);
    for (size_t i = 0; i < paths->count; i++)
        yaml_done(&yamls[i]);
    return result;
}

int kube_config_load(struct kube_config *config, const struct kube_choice *choice, bool at_terminal,
                     struct error *err)
{
    AUTO(strings) paths = {0};
    list_files(&paths, choice->kubeconfig, at_terminal);
    if (at_terminal && !paths.count && !choice->server && !getenv("KUBERNETES_SERVICE_HOST"))
        return error_set(err, "no kubeconfig: there is none in $KUBECONFIG or at ~/.kube/config");
    if (paths.count ? read_files(config, &paths, choice, err) < 0
        : choice->server
            ? set_server(config, choice->server, NULL) < 0 && error_set(err, "--server: not a URL")
            : use_service_account(config, err) < 0)
        return -1;
    if (choice->token) {
        set_string(&config->token, choice->token);
        set_string(&config->files[CREDENTIAL_TOKEN], NULL);
    }
    if (choice->certificate_authority)
        set_string(&config->files[CREDENTIAL_CA], choice->certificate_authority);
    if (choice->insecure)
        config->tls.insecure = text_is_true(choice->insecure);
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
    free(config->namespace);
    strings_done(&config->command);
    strings_done(&config->environment);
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
