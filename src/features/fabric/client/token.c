#include "features/fabric/client/token.h"

#include "base/json.h"
#include "base/text.h"

enum { LEEWAY_MS = 30000, MOST_LIFE_S = 86400, MOST_TOKEN = 16384 };

#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~+/="

char *token_path(const struct fabric_credentials *credentials)
{
    AUTO(buf) realm = {0};
    text_add_url_encoded(&realm, credentials->realm);
    return xprintf("/id_manager/realms/%s/protocol/openid-connect/token", buf_text(&realm));
}

char *token_form(const struct fabric_credentials *credentials)
{
    const char *fields[][2] = {{"client_id", credentials->client_id},
                               {"client_secret", credentials->client_secret},
                               {"grant_type", "password"},
                               {"password", credentials->password},
                               {"response_type", "id_token token"},
                               {"scope", "openid"},
                               {"username", credentials->user}};
    struct buf form = {0};
    for (size_t i = 0; i < LENGTH(fields); i++) {
        buf_join(&form, "&", fields[i][0]);
        buf_printf(&form, "=");
        text_add_url_encoded(&form, fields[i][1]);
    }
    return buf_take(&form);
}

/* The claim "exp" of a JSON Web Token, in seconds since 1970; 0 if there is none. */
static int64_t expiry_of(const char *token)
{
    const char *claims = strchr(token, '.');
    if (!claims)
        return 0;
    size_t length = strcspn(++claims, ".");
    AUTO_FREE char *padded = xprintf("%.*s%.*s", (int)length, claims, (int)(-length % 4), "===");
    for (char *at = padded; *at; at++) {
        if (*at == '-')
            *at = '+';
        else if (*at == '_')
            *at = '/';
    }
    AUTO(buf) text = {0};
    struct error ignored;
    if (!base64_decode(padded, &text))
        return 0;
    AUTO_JSON *object = json_read(buf_text(&text), text.length, NULL, &ignored);
    return json_int_at(object, "exp");
}

char *token_read(const struct buf *body, int64_t now, int64_t *ret_renew_at, struct error *err)
{
    struct error ignored;
    AUTO_JSON *reply = json_read(buf_text(body), body->length, NULL, &ignored);
    const char *token = text_or(json_text_at(reply, "access_token"), "");
    if (!*token || token[strspn(token, TOKEN_CHARACTERS)] || strlen(token) > MOST_TOKEN) {
        error_write(err, "the reply has no access_token that is fit for a header");
        return NULL;
    }
    /* A token that gives neither time is used until the server turns it down. */
    int64_t life = MOST_LIFE_S, expiry = expiry_of(token);
    if (json_int_at(reply, "expires_in") > 0)
        life = min64(life, json_int_at(reply, "expires_in"));
    if (expiry > now / 1000) /* else the server's clock is behind ours */
        life = min64(life, expiry - now / 1000);
    *ret_renew_at = now + life * 1000 - min64(LEEWAY_MS, life * 1000 / 2);
    return xstrdup(token);
}
