"""The chart's values for FTI and NEC, and the rights that come with each."""

import shutil

import pytest
from test_chart import render, template

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not installed")
FTI = ["fabric.provider=fti_cdi", "fabric.fti.api=FM", "fabric.fti.tenant=t"]
VARIABLES = [
    f"control.extraEnv[{n}].{key}={value}"
    for n, pair in enumerate([("CDI_PROVIDER_TYPE", "FTI_CDI"), ("FTI_CDI_API_TYPE", "CM")])
    for key, value in zip(("name", "value"), pair, strict=True)
]
NEC = [
    "fabric.provider=NEC",
    "fabric.nec.layoutApplyPort=1",
    "fabric.nec.configurationManagerPort=2",
]
OPERATORS = "composable-resource-operator-system/credentials"


@pytest.mark.parametrize(
    "values, flags, secret, reads_hosts",
    [
        (FTI, ["fti-api=FM", "fti-tenant=t"], OPERATORS, True),
        (VARIABLES, [], OPERATORS, True),
        ([*FTI, "fabric.fti.secret=a/b"], ["fti-secret=a/b"], "a/b", True),
        ([*FTI, "fabric.secret=own"], ["secret-dir=/etc/kerf-fabric"], None, True),
        (NEC, ["nec-layout-port=1", "nec-configuration-port=2"], None, False),
        # As with --reuse-values from a release that had neither.
        (["fabric.provider=FTI_CDI", "fabric.fti=null", "fabric.nec=null"], [], None, False),
    ],
)
def test_control_may_read_just_what_its_provider_needs(values, flags, secret, reads_hosts):
    objects = render(*values)
    args = template(objects, "control")["spec"]["containers"][0]["args"]
    assert {f"--fabric-{flag}" for flag in flags} <= set(args)
    rules = objects["ClusterRole/kerf-control"]["rules"]
    gets = {name for rule in rules if "get" in rule["verbs"] for name in rule["resources"]}
    assert "nodes" in gets and "secrets" not in gets
    assert ({"machines", "metal3machines", "baremetalhosts"} <= gets) == reads_hosts
    role = objects.get("Role/kerf-fabric-secret")
    readable = role and f"{role['metadata']['namespace']}/{role['rules'][0]['resourceNames'][0]}"
    assert readable == secret
