/* Logs in: to a Redfish service for a session, or to FTI's identity manager for a bearer token. */
#include "features/fabric/client/running.h"
#include "net/loop.h"

static void fail(struct running_operation *run, struct error why)
{
    error_prepend(&why, "logging in to %s", run->fabric->origins[FABRIC_MANAGER]);
    run->fabric->logging_in = false;
    running_fail(run, why.text);
}

static void fail_by_reply(struct running_operation *run, const struct http_response *response)
{
    struct error err;
    if (response->status)
        fabric_describe_failure(response->status, &response->body, &run->exchange.secrets, &err);
    else
        error_write(&err, "%s", response->failure);
    fail(run, err);
}

static void succeed(struct running_operation *run, const char *token)
{
    set_string(&run->fabric->token, token);
    run->fabric->logging_in = false;
    timer_set(run->timer, 0);
}

static void on_session(void *run, const struct http_response *response)
{
    const char *token = http_header(response, "X-Auth-Token");
    if (response->status / 100 == 2 && token)
        succeed(run, token);
    else
        fail_by_reply(run, response);
}

/* The service's root needs no session, and says where to get one. */
static void on_root(void *arg, const struct http_response *response)
{
    struct running_operation *run = arg;
    const struct fabric_credentials *credentials = &run->fabric->credentials;
    struct error ignored;
    AUTO_JSON *root = json_read(buf_text(&response->body), response->body.length, NULL, &ignored);
    AUTO_JSON *body =
        json_pack("{ss ss}", "UserName", credentials->user, "Password", credentials->password);
    const char *sessions = json_text_at(root, "Links", "Sessions", "@odata.id");
    if (response->status != 200 || !json_is_object(root)) {
        fail_by_reply(run, response);
    } else if (redfish_path_is_local(sessions) && body) {
        running_send(run, (struct fabric_call){"POST", (char *)sessions, .body = body}, NULL,
                     on_session);
    } else {
        run->fabric->sessionless = true;
        succeed(run, NULL);
    }
}

static void on_token(void *arg, const struct http_response *response)
{
    struct running_operation *run = arg;
    struct error err;
    if (response->status != 200) {
        fail_by_reply(run, response);
        return;
    }
    AUTO_FREE char *token = token_read(&response->body, wall_ms(), &run->fabric->renew_at, &err);
    if (token)
        succeed(run, token);
    else
        fail(run, err);
}

static void ask_for_token(struct running_operation *run)
{
    AUTO_FREE char *path = token_path(&run->fabric->credentials),
                   *form = token_form(&run->fabric->credentials);
    running_send(run, (struct fabric_call){.method = "POST", .path = path}, form, on_token);
}

static void on_secret(void *arg, const struct kube_reply *reply)
{
    struct running_operation *run = arg;
    struct error err = reply->why;
    if (reply->ok && fabric_client_take_secret(run->fabric, reply->body, &err) == 0) {
        ask_for_token(run);
        return;
    }
    error_prepend(&err, "GET %s", run->fabric->secret_path);
    fail(run, err);
}

bool running_must_log_in(const struct running_operation *run)
{
    const struct fabric_client *fabric = run->fabric;
    if (fabric->provider.login == LOGIN_TOKEN)
        return !fabric->token || (wall_ms() >= fabric->renew_at && !run->logged_in);
    return fabric->provider.login == LOGIN_SESSION && !fabric->token && !fabric->sessionless;
}

void running_log_in(struct running_operation *run)
{
    struct fabric_client *fabric = run->fabric;
    fabric->logging_in = run->logged_in = true;
    if (fabric->provider.login == LOGIN_SESSION)
        running_send(run, (struct fabric_call){.method = "GET", .path = (char *)REDFISH_ROOT}, NULL,
                     on_root);
    else if (fabric->secret_path)
        kube_write_without_lead(fabric->kube, "GET", fabric->secret_path, NULL, on_secret, run);
    else
        ask_for_token(run);
}
