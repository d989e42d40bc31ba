#include "support.h"

#include "vendor/nvidia/public/settings.h"

static int read_text(struct settings *settings, const char *text, const char *node,
                     struct error *err)
{
    AUTO(yaml) yaml = {0};
    settings_init(settings);
    if (yaml_parse(&yaml, "f", text, strlen(text), err) < 0 ||
        settings_read(settings, &yaml, NULL, err) < 0)
        return -1;
    return node ? settings_read(settings, &yaml, node, err) : 0;
}

TEST(a_bad_setting_is_named_by_file_line_and_key)
{
    static const char *const cases[][2] = {
        {"nvidia:\n  deviceSplitCount: 0",
         "f:2: deviceSplitCount: \"0\" is not an integer between 1 and 1000"},
        {"nvidia:\n  deviceSplitCount: 2.5", "f:2: deviceSplitCount: \"2.5\" is not an integer"},
        {"nvidia:\n  deviceMemoryScaling: nan",
         "f:2: deviceMemoryScaling: \"nan\" is not a number"},
        {"nvidia:\n  deviceMemoryScaling: 1,5",
         "f:2: deviceMemoryScaling: \"1,5\" is not a number"},
        {"nvidia:\n\n  splitCount: 3", "f:3: splitCount: unknown setting"},
        {"nvidia:\n  overwriteEnv: maybe", "f:2: overwriteEnv: \"maybe\" is not true or false"},
        {"nvidia:\n  deviceListStrategy: [envvar, cdi]",
         "f:2: deviceListStrategy: \"cdi\" is not one of"},
        {"nvidia:\n  deviceListStrategy: []", "f:2: deviceListStrategy: needs at least one"},
        {"nvidia:\n  defaultCores: 1\n  defaultcores: 2", "f:3: defaultcores: given twice"},
        {"nvidia:\n  defaultCores: {a: 1}", "f:2: defaultCores: not a plain value"},
        {"deviceSplitCount: 3", "f:1: deviceSplitCount: belongs under nvidia"},
        {"nodeconfig:\n- name: other\n  memoryFactor: 2",
         "f:3: memoryFactor: cannot be set for one node"},
        {"nodeconfig:\n- devicesplitcount: 2", "f:2: nodeconfig: an entry needs the node's name"},
        {"nodeconfig:\n- name: n\n  filterdevices:\n    index: [x]",
         "f:4: filterDevices.index: \"x\" is not an index"},
        {"nodeconfig:\n- name: a b", "f:2: nodeconfig: a node's name is up to 253 ASCII letters"},
        {"nvidia:\n  migProfileAllowlist: A30", "f:2: migProfileAllowlist: expected a list"},
        {"nvidia:\n  migProfileAllowlist:\n  - models: [A30]",
         "f:3: migProfileAllowlist: an entry is two"},
        {"nvidia:\n  migProfileAllowlist:\n  - models: [A30]\n    profiles: [6gb]",
         "f:4: migProfileAllowlist: a model is like"},
        {"nvidia:\n\tdefaultCores: 1", "f:2: a tab; YAML is indented with spaces"},
        {"nvidia: {}\n---\nnvidia: {}", "f:3: a second document"},
        {"nvidia:\n  a: 'open", "f:2: "},
        {"nvidia:\n  a: \xff", "f:2: invalid leading UTF-8"},
        {"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "f:1: nested more than 32 deep"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(settings) settings = {0};
        struct error err;
        assert_int_equal(read_text(&settings, cases[i][0], NULL, &err), -1);
        assert_contains(err.text, cases[i][1]);
    }
}

TEST(files_read_alike_however_they_were_saved)
{
    static const char *const texts[] = {
        "nvidia:\n  deviceSplitCount: 4\n  overwriteEnv: true\n  deviceListStrategy: [envvar, "
        "cdi-cri]\n",
        ("\xef\xbb\xbfNVIDIA:\r\n\r\n  devicesplitcount: \"4\"\r\n  overwriteEnv: Yes\r\n"
         "  deviceListStrategy: EnvVar, cdi-cri\r\n  runtimeClassName:\r\n---\r\n"),
        ("{\n\t\"nvidia\": {\"deviceSplitCount\": 4.0, \"overwriteEnv\": true,\n"
         "\t\"deviceListStrategy\": [\"envvar\", \"cdi-cri\"]},\n\t\"hygon\": {\"a\": 1}}"),
    };
    for (size_t i = 0; i < LENGTH(texts); i++) {
        AUTO(settings) settings = {0};
        struct error err;
        assert_int_equal(read_text(&settings, texts[i], NULL, &err), 0);
        assert_int_equal(nvidia_settings(&settings)->split_count, 4);
        assert_true(nvidia_settings(&settings)->overwrite_env);
        assert_int_equal(nvidia_settings(&settings)->list_strategies.count, 2);
        assert_string_equal(nvidia_settings(&settings)->list_strategies.items[0], "envvar");
    }
}

TEST(a_node_gets_only_its_own_entry)
{
    const char *text =
        "{\"nodeconfig\": [{\"name\": \"a\", \"devicesplitcount\": 2, \"migstrategy\": \"none\","
        "\"filterdevices\": {\"uuid\": [], \"index\": [1]}},"
        "{\"name\": \" B \", \"devicememoryscaling\": 1.5}], \"nvidia\": {\"deviceSplitCount\": "
        "7}}";
    AUTO(settings) a = {0};
    AUTO(settings) b = {0};
    struct error err;
    assert_int_equal(read_text(&a, text, "a", &err), 0);
    assert_int_equal(read_text(&b, text, "b", &err), 0);
    assert_true(nvidia_settings(&a)->split_count == 2 && nvidia_settings(&a)->memory_scaling == 1 &&
                strings_has(&nvidia_settings(&a)->hidden_indexes, "1"));
    assert_true(nvidia_settings(&b)->split_count == 7 &&
                nvidia_settings(&b)->memory_scaling == 1.5 &&
                !nvidia_settings(&b)->hidden_indexes.count);
}

TEST(the_lists_decide_which_xids_are_fatal)
{
    static const struct {
        const char *ignored, *fatal;
        uint64_t xid;
        bool result;
    } cases[] = {{"", "", 79, true},     {"", "", 13, false},      {"", "", 109, false},
                 {"79", "", 79, false},  {"79", "79", 79, true},   {"", "13", 13, true},
                 {"all", "", 79, false}, {"all", "79", 79, false}, {"xids", "all", 31, true},
                 {"ALL", "", 79, false}, {"079", "", 79, false}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        AUTO(settings) settings = {0};
        struct error err;
        assert_int_equal(settings_set(&settings, "disableHealthChecks", cases[i].ignored, &err), 0);
        assert_int_equal(settings_set(&settings, "enableHealthChecks", cases[i].fatal, &err), 0);
        assert_int_equal(settings_xid_is_fatal(&settings, cases[i].xid), cases[i].result);
    }
}

TEST(hamis_mig_mode_is_taken_and_changes_nothing)
{
    AUTO(settings) settings = {0};
    struct error err;
    const char *text = "nodeconfig: [{name: a, operatingmode: mig}, {name: b, operatingmode: mps}]";
    assert_int_equal(read_text(&settings, text, "a", &err), 0);
    assert_string_equal(nvidia_settings(&settings)->operating_mode, "hami-core");
}

TEST(a_bad_word_in_a_variable_of_hamis_is_skipped)
{
    AUTO(settings) settings = {0};
    struct error err;
    setenv("DP_DISABLE_HEALTHCHECKS", "48, none,79,-1", true);
    setenv("DP_ENABLE_HEALTHCHECKS", "true", true);
    assert_int_equal(settings_load(&settings, &(struct strings){0}, "a", &err), 0);
    unsetenv("DP_DISABLE_HEALTHCHECKS");
    unsetenv("DP_ENABLE_HEALTHCHECKS");
    assert_false(settings_xid_is_fatal(&settings, 48) || settings_xid_is_fatal(&settings, 79));
    assert_true(settings_xid_is_fatal(&settings, 62));
}

RUN_TESTS(T(a_bad_word_in_a_variable_of_hamis_is_skipped),
          T(hamis_mig_mode_is_taken_and_changes_nothing),
          T(a_bad_setting_is_named_by_file_line_and_key),
          T(files_read_alike_however_they_were_saved), T(a_node_gets_only_its_own_entry),
          T(the_lists_decide_which_xids_are_fatal))
