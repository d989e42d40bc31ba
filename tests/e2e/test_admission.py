"""What is refused at creation, and what a pod cannot get by going around the scheduler."""

import pytest

from e2e.api import ApiError
from e2e.pods import ALLOCATED, container, pod

IGNORE = {"hami.io/webhook": "ignore"}


def test_a_container_that_asks_for_no_card_sees_none(ns, nvidia_runtime):
    specs = {"nothing": container(), "zero": container(gpu=0)}
    for one in ns.run(*(pod(*item, runtimeClassName=nvidia_runtime) for item in specs.items())):
        env, cards = ns.report(one)
        assert (env["NVIDIA_VISIBLE_DEVICES"], cards) == ("none", [])


def test_an_exempt_namespace_keeps_the_images_view_of_the_cards(
    cluster, make_namespace, nvidia_runtime
):
    monitoring = make_namespace("monitoring")
    exporter = pod("exporter", container(), on="node1", runtimeClassName=nvidia_runtime)
    _, cards = monitoring.report(monitoring.create(exporter))
    assert [uuid for uuid, _ in cards] == [card["id"] for card in cluster.cards("node1")]


@pytest.mark.parametrize(
    "limits, field, highest",
    [
        ({"gpumem": "16Gi"}, "gpumem", r"\d{6}"),
        ({"gpumem_percentage": 101}, "gpumem-percentage", "100"),
        ({"gpumem_percentage": 150}, "gpumem-percentage", "100"),
    ],
)
def test_a_nonsense_amount_is_refused_with_its_container_field_and_range(
    ns, limits, field, highest
):
    with pytest.raises(ApiError, match="denied") as refusal:
        ns.create(pod("bad", container("fine"), container("trainer", gpu=1, **limits)))
    for part in "trainer", f"nvidia.com/{field}", rf"\b[01] (to|and) {highest}":
        refusal.match(part)


def test_a_pod_with_a_share_cannot_choose_its_node(ns):
    with pytest.raises(ApiError, match="denied.*node"):
        ns.create(pod("direct", container(gpu=1, gpumem=1000), nodeName="node1"))


def test_a_gpu_pod_cannot_have_a_privileged_container(ns):
    root = container("root") | {"securityContext": {"privileged": True}}
    with pytest.raises(ApiError, match="denied.*root.*privileged"):
        ns.create(pod("privileged", container(gpu=1), root))


def test_annotations_copied_from_a_running_pod_grant_nothing(cluster, ns):
    card = cluster.card("node1", "T4")["id"]
    [original] = ns.run(pod("original", container(gpu=1), card=card))
    copied = {k: v for k, v in original["metadata"]["annotations"].items() if "hami.io" in k}
    copy = ns.create(pod("copy", container(gpu=1, gpumem=1000), annotations=copied))
    assert ALLOCATED not in copy["metadata"].get("annotations", {})
    ns.wait_granted([copy])
    assert ns.report(copy)[1][0][0] != card


@pytest.mark.parametrize("key", [ALLOCATED, "hami.io/vgpu-node"])
def test_a_booking_cannot_be_supplied_past_the_webhook(ns, key):
    with pytest.raises(ApiError, match=f"{key} is written by kerf"):
        ns.create(pod("forged", container(gpu=1), annotations={key: "x"}, labels=IGNORE))


def test_a_booking_cannot_be_edited(cluster, ns):
    [running] = ns.run(pod("running", container(gpu=1, gpumem=1000)))
    larger = running["metadata"]["annotations"][ALLOCATED].replace(",1000,", ",9000,")
    for path in ns.pod_path(running), ns.pod_path(running) + "/status":
        for value in larger, None:
            with pytest.raises(ApiError, match="is written by kerf"):
                cluster.api.patch(path, {"metadata": {"annotations": {ALLOCATED: value}}})
    cluster.api.patch(ns.pod_path(running), {"metadata": {"annotations": {"other": "fine"}}})


def test_the_ignore_label_and_other_schedulers_are_respected(ns, make_namespace):
    def scheduler(namespace, **options):
        return namespace.dry_run(pod("p", container(gpu=1), **options))["spec"]["schedulerName"]

    assert scheduler(ns) == "kerf-scheduler"
    assert scheduler(ns, labels=IGNORE) == "default-scheduler"
    assert scheduler(make_namespace(labels=IGNORE)) == "default-scheduler"
    assert scheduler(ns, schedulerName="other") == "other"
