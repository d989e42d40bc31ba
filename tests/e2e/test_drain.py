"""`kerf cordon`, `uncordon` and `drain`."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.api import wait_for
from e2e.claims import OF_CARD, user, wants
from e2e.pods import booking, container, name_of, pod
from e2e.slices import CutNode, slice_pod

CORDON = "hami.io/device-cordon"


def cordons(cluster, node):
    return cluster.api.get(f"/api/v1/nodes/{node}")["metadata"]["annotations"].get(CORDON)


def leaving(ns):
    return {name_of(one) for one in ns.pods() if "deletionTimestamp" in one["metadata"]}


def test_a_drain_empties_one_card_as_disruption_budgets_allow(
    cluster, ns, kerf, make_node, tmp_path
):
    card = {"count": 10, "devmem": 40960, "devcore": 100, "type": "A100", "health": True}
    make_node("far", json.dumps([card | {"id": f"GPU-{n}", "index": n} for n in range(2)]))

    def share(name, index, **options):
        return pod(name, container(gpu=1, gpumem=100), card=f"GPU-{index}", on="far", **options)

    pods = [share("kept", 0, labels={"app": "x"}), share("free", 0), share("beside", 1)]
    kept, *_ = ns.wait_bound(ns.create_all(pods))
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    cluster.api.patch(f"{ns.pod_path(kept)}/status", {"status": running})
    budgets = f"/apis/policy/v1/namespaces/{ns.name}/poddisruptionbudgets"
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "x"}}}
    cluster.api.create(budgets, {"metadata": {"name": "keep"}, "spec": spec})

    assert "it has 0, 1" in kerf("drain", "far:2", status=1)
    assert f"evicting pod {ns.name}/kept (dry run)" in kerf(
        "drain", "far:0", "--force", "--dry-run"
    )
    assert "budget keep" in kerf("drain", "far:0", "--force", "--dry-run=server", status=1)
    assert "(dry run)" in kerf("cordon", "--dry-run=1", "far:0")
    assert "write none, client or server" in kerf("drain", "far:0", "--dry-run=", status=None)
    assert "namespace" not in kerf("drain", "--help")
    assert cordons(cluster, "far") is None and not leaving(ns)

    report, _ = json.JSONDecoder().raw_decode(kerf("drain", "far:0", "-ojson", status=1))
    assert [(one["state"], "--force" in one["why"]) for one in report["pods"]] == [
        ("refused", True)
    ] * 2
    assert cordons(cluster, "far") == "GPU-0" and not leaving(ns)
    late = ns.create(share("late", 0))
    ns.wait_refused(late)

    drain = "drain", "far:0", "--force", "--grace-period=0"
    text = kerf(*drain, "--timeout=2s", status=1)
    assert "card/far:0 already cordoned" in text and f"evicting pod {ns.name}/free" in text

    # On a busy machine, the other eviction takes longer than that.
    only_kept = f"the timeout passed with {ns.name}/kept still there"
    wait_for(
        lambda: only_kept in text or only_kept in kerf(*drain, "--timeout=2s", status=1), only_kept
    )

    output = tmp_path / "output"
    with ThreadPoolExecutor() as pool, output.open("w") as file:
        done = pool.submit(kerf, *drain, "--timeout=1m", stdout=file)
        wait_for(lambda: "cannot be evicted yet" in output.read_text(), "a first refusal")
        cluster.api.delete(f"{budgets}/keep")
        done.result()
    assert output.read_text().endswith(f"pod/{ns.name}/kept evicted\ncard/far:0 drained\n")
    wait_for(lambda: {name_of(one) for one in ns.pods()} == {"beside", "late"}, "the watch")
    assert not leaving(ns)

    assert "card/far:1 cordoned" in kerf("cordon", "far")
    assert kerf("uncordon", "far:GPU-0") == "card/far:0 uncordoned\n"
    assert cordons(cluster, "far") == "GPU-1"
    assert booking(*ns.wait_bound([late]))["main"][0].uuid == "GPU-0"
    kerf("uncordon", "far")
    assert cordons(cluster, "far") is None


def test_a_drain_evicts_all_users_of_a_claim_and_waits_for_its_release(cluster, ns, kerf, claims):
    card = cluster.card("node1", "T4")
    claim = claims.create("both", wants(where=f"{OF_CARD}.uuid == '{card['id']}'", memory="1Gi"))
    ns.wait_admitted([ns.create(user(name, claim)) for name in "ab"])
    try:
        text = kerf("drain", f"node1:{card.get('index', 0)}", "--force", "--timeout=2m")
        assert all(f"pod/{ns.name}/{name} evicted" in text for name in "ab")
        assert "allocation" not in claims.latest(claim)["status"]
    finally:
        kerf("uncordon", "node1")


@pytest.mark.skipif(os.environ.get("KERF_THOROUGH") != "1", reason="needs KERF_THOROUGH=1")
def test_a_drain_finds_the_pods_of_a_card_that_is_cut(cluster, ns, kerf):
    node = CutNode(cluster, "node1")
    cards = [card for card in cluster.cards("node1") if "A100" in card["type"]]
    node.label("mig")
    try:
        node.wait_settled([card["id"] for card in cards])
        pods = [slice_pod(f"p{n}", "mig-1g.5gb", card=card["id"]) for n, card in enumerate(cards)]
        ns.wait_admitted(ns.create_all(pods))
        text = kerf("drain", f"node1:{cards[0]['index']}", "--force", "--timeout=2m")
        assert f"{ns.name}/p0 evicted" in text and "/p1" not in text
        [shown] = json.loads(kerf("status", "node1", "-ojson"))["nodes"]
        states = {card["id"]: card["state"] for card in shown["cards"]}
        assert [states[card["id"]] for card in cards] == ["cordoned", "ok"]
    finally:
        kerf("uncordon", "node1")
        ns.empty()
        node.restore()
