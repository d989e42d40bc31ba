#include "cmd/ui/changes.h"
#include "cmd/ui/files.h"
#include "cmd/ui/host.h"
#include "support.h"

TEST(only_its_own_names_are_answered)
{
    static const struct {
        const char *header, *address;
        bool is_own;
    } cases[] = {
        {"127.0.0.1:9390", "127.0.0.1", true},
        {"127.0.0.1", "::ffff:127.0.0.1", true},
        {"LocalHost:8080", "127.0.0.1", true},
        {"localhost", "::1", true},
        {"[0::1]:9390", "::1", true},
        {"192.0.2.7:80", "192.0.2.7", true},
        {"GPU.example:443", "192.0.2.7", true},
        {"localhost", "192.0.2.7", false},
        {"192.0.2.8", "192.0.2.7", false},
        {"other.example:9390", "127.0.0.1", false},
        {"localhost.other.example", "127.0.0.1", false},
        {"127.0.0.1.other.example", "127.0.0.1", false},
        {"localhost:9390@other.example", "127.0.0.1", false},
        {"x.gpu.example", "127.0.0.1", false},
        {"[::1", "::1", false},
        {"[::1]x", "::1", false},
        {":9390", "127.0.0.1", false},
        {"", "127.0.0.1", false},
        {NULL, "127.0.0.1", false},
    };
    AUTO(strings) names = {0};
    strings_add(&names, "gpu.example");
    for (size_t i = 0; i < LENGTH(cases); i++)
        if (host_is_own(cases[i].header, cases[i].address, &names) != cases[i].is_own)
            fail_msg("%s at %s", text_or(cases[i].header, "no header"), cases[i].address);
}

TEST(a_change_to_one_node_sends_that_node_alone)
{
    AUTO(change_log) log = {0};
    AUTO_JSON *first = test_json("{'nodes':[{'name':'a'},{'name':'b'}],'waiting':[]}");
    AUTO_JSON *second = test_json("{'nodes':[{'name':'a'},{'name':'b','x':1}],'waiting':[]}");
    changes_put_status(&log, first);
    int64_t seen = log.version;
    changes_put_status(&log, first);
    assert_int_equal(log.version, seen);

    changes_put_status(&log, second);
    AUTO_JSON *sent = changes_since(&log, seen), *expected = test_json("[{'name':'b','x':1}]");
    assert_true(json_equal(json_at(sent, "nodes"), expected));
    assert_int_equal(json_object_size(json_at(sent, "parts")), 0);
}

static json_t *random_status(uint64_t *seed)
{
    json_t *nodes = json_array();
    for (int i = 0; i < 5; i++)
        if (test_random(seed, 6))
            json_array_append_new(
                nodes, test_json("{'name':'n%d','booked':%d}", i, !test_random(seed, 4)));
    return json_pack("{so s[i]}", "nodes", nodes, "waiting", !test_random(seed, 3));
}

/* Applies changes to a browser's copy as data.js does, and returns the status that it then has. */
static json_t *apply_changes(json_t *by_name, json_t *parts, const json_t *changes)
{
    for_each_json (node, json_at(changes, "nodes"))
        json_object_set(by_name, json_text_at(node, "name"), node);
    json_object_update(parts, json_at(changes, "parts"));
    AUTO_JSON *kept = json_object();
    json_t *nodes = json_array();
    for_each_json (name, json_at(parts, "names")) {
        json_t *node = json_at(by_name, json_string_value(name));
        json_object_set(kept, json_string_value(name), node);
        json_array_append(nodes, node);
    }
    json_object_clear(by_name);
    json_object_update(by_name, kept);
    return json_pack("{so sO}", "nodes", nodes, "waiting", json_at(parts, "waiting"));
}

TEST(a_browser_that_skips_any_versions_ends_up_with_the_status)
{
    for (uint64_t first = 1; first <= 200; first++) {
        uint64_t seed = first;
        AUTO(change_log) log = {0};
        AUTO_JSON *by_name = json_object(), *parts = json_object();
        for (int64_t step = 0, seen = 0; step < 40; step++) {
            AUTO_JSON *status = random_status(&seed);
            changes_put_status(&log, status);
            if (test_random(&seed, 3))
                continue;
            AUTO_JSON *changes = changes_since(&log, seen);
            AUTO_JSON *shown = apply_changes(by_name, parts, changes);
            seen = json_int_at(changes, "version");
            if (!json_equal(shown, status))
                fail_msg("seed %d, step %d", (int)first, (int)step);
        }
    }
}

TEST(the_page_names_no_other_host_and_makes_no_markup_from_text)
{
    static const char *const banned[] = {"innerHTML", "outerHTML", "insertAdjacentHTML", "https://",
                                         "http://"};
    int n_files = 0;
    for (const struct embedded_file *file = embedded_files; file->path; file++, n_files++)
        for (size_t i = 0; i < LENGTH(banned) && !text_ends(file->path, ".svg"); i++)
            if (memmem(file->bytes, file->length, banned[i], strlen(banned[i])))
                fail_msg("%s has %s", file->path, banned[i]);
    assert_true(n_files > 3);
}

RUN_TESTS(T(only_its_own_names_are_answered), T(a_change_to_one_node_sends_that_node_alone),
          T(a_browser_that_skips_any_versions_ends_up_with_the_status),
          T(the_page_names_no_other_host_and_makes_no_markup_from_text))
