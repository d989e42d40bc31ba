#include "agent/owner.h"
#include "support.h"

#define UID "0a1b2c3d-0000-4000-8000-123456789abc"

TEST(the_pod_is_found_under_each_cgroup_driver)
{
    static const char *const cgroups[] = {
        "4:memory:/kubepods/burstable/pod" UID "/0f3a\n",
        "0::/../../kubepods-besteffort-pod0a1b2c3d_0000_4000_8000_123456789abc.slice/cri.scope\n",
        "0::/kubepods/podffffffff-0000-4000-8000-ffffffffffff/node/kubepods/pod" UID "/0f3a\n",
    };
    for (size_t i = 0; i < LENGTH(cgroups); i++) {
        struct owner owner = owner_parse(cgroups[i], "");
        assert_string_equal(owner.pod, UID);
    }
}

TEST(the_container_is_found_by_its_usage_file)
{
    struct owner owner =
        owner_parse("", "7 1 8:1 /data/other_name/usage /usage rw\n"
                        "8 1 8:1 /kerf/containers/" UID "_main/usage /usr/local/kerf/usage rw\n");
    assert_string_equal(owner.granted_pod, UID);
    assert_string_equal(owner.container, "main");
}

TEST(a_process_of_the_host_has_no_owner)
{
    struct owner owner = owner_parse("0::/system.slice/podman.service\n", "1 0 8:1 / / rw\n");
    assert_memory_equal(&owner, &(struct owner){0}, sizeof owner);
}

RUN_TESTS(T(the_pod_is_found_under_each_cgroup_driver), T(the_container_is_found_by_its_usage_file),
          T(a_process_of_the_host_has_no_owner))
