#include "features/fabric/client/secrets.h"

#include <ctype.h>

#include "base/json.h"

enum { LEAST_PART = 12, MOST_TEXT = 16384 };

#define TOKEN_START "eyJ" /* a brace and a quote, in base64 */

static void add_spelling(struct strings *secrets, const char *spelling)
{
    if (!strings_has(secrets, spelling))
        strings_add(secrets, spelling);
}

void secrets_add(struct strings *secrets, const char *secret)
{
    if (!secret || !*secret || strings_has(secrets, secret))
        return;
    strings_add(secrets, secret);
    AUTO(buf) in_form = {0};
    text_add_url_encoded(&in_form, secret);
    add_spelling(secrets, in_form.data);
    AUTO_JSON *list = json_pack("[s]", secret);
    if (!list)
        return;
    AUTO_FREE char *in_json = json_write(list);
    in_json[strlen(in_json) - strlen("\"]")] = '\0';
    add_spelling(secrets, in_json + strlen("[\""));
}

/* How many bytes from `at` on are to be hidden. */
static size_t secret_length(const struct strings *secrets, const char *at, size_t left)
{
    size_t longest = 0;
    if (text_starts(at, TOKEN_START))
        while (longest < left &&
               (isalnum((unsigned char)at[longest]) || strchr("-_.", at[longest])))
            longest++;
    for (size_t i = 0; i < secrets->count; i++) {
        size_t length = strlen(secrets->items[i]),
               part = (size_t)min64((int64_t)length, LEAST_PART);
        if (part > longest && part <= left && memmem(secrets->items[i], length, at, part))
            longest = part;
    }
    return longest;
}

struct error secrets_hide(const struct strings *secrets, const char *text)
{
    struct error message;
    AUTO(buf) shown = {0};
    size_t length = strnlen(text, MOST_TEXT), hidden_until = 0;
    bool was_hidden = false;
    for (size_t at = 0; at < length && shown.length < sizeof message.text; at++) {
        size_t end = at + secret_length(secrets, text + at, length - at);
        if (end > hidden_until)
            hidden_until = end;
        bool is_hidden = at < hidden_until;
        if (!is_hidden)
            buf_add(&shown, text + at, 1);
        else if (!was_hidden)
            buf_printf(&shown, "***");
        was_hidden = is_hidden;
    }
    error_write(&message, "%s", buf_text(&shown));
    text_make_printable(message.text);
    return message;
}
