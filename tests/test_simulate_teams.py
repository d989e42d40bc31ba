"""kerf simulate with the columns team and gang, and with --quotas."""

import csv
import json
import random
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from test_simulate import NODE_HEADER, failure, output, report, save, tables

EXAMPLES = Path(__file__).resolve().parent.parent / "examples/teams"
FOUR_CARDS = NODE_HEADER + "n1,64000,65536,2,A100\nn2,64000,65536,2,A100\n"
HEADER = "name,team,gang,num_gpu,gpu_milli,creation_time,deletion_time,cpu_milli,memory_mib\n"
GPU = "nvidia.com/gpu"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def row(name, team="a", gang="", cards=1, milli=1000, start=0, end="", cpu=1000):
    return f"{name},{team},{gang},{cards},{milli},{start},{end},{cpu},1024\n"


def rows(prefix, count, *args, **options):
    return [row(f"{prefix}{n}", *args, **options) for n in range(count)]


def quota(team, least, most=None, version="nos.nebuly.com/v1alpha1"):
    text = f"apiVersion: {version}\nkind: ElasticQuota\nmetadata: {{name: q, namespace: {team}}}\n"
    text += f"spec:\n  min: {{{GPU}: {least}}}\n"
    return text + (f"  max: {{{GPU}: {most}}}\n" if most else "")


def inputs(pods, *quotas, nodes=FOUR_CARDS):
    flags = tables(nodes, HEADER + "".join(pods))
    return (*flags, "--quotas", save("q.yaml", "---\n".join(quotas))) if quotas else flags


def simulate(*flags):
    """The first policy's figures, with its teams by name, and its placements by pod."""
    figures = report(*flags, "--placements", "out.csv")["policies"][0]
    figures["teams"] = {team.pop("team"): team for team in figures.get("teams", [])}
    with open("out.csv", newline="") as file:
        return figures, {line["pod"]: line for line in csv.DictReader(file)}


def placed(placements):
    return {name for name, line in placements.items() if line["node"]}


def starts(placements):
    return {name: int(line["start"]) for name, line in placements.items() if line["start"]}


def test_a_team_column_alone_changes_no_placement_and_keeps_its_text():
    pods = [*rows("a", 3, "Équipe Vision"), *rows("b", 2, "007"), row("c", "", cards=0)]
    figures, placements = simulate(*inputs(pods))
    assert {name: team["pods_placed"] for name, team in figures["teams"].items()} == {
        "Équipe Vision": 3,
        "007": 1,
        "default": 1,
    }
    assert "gangs" not in figures
    plain = tables(FOUR_CARDS, HEADER.replace("team", "other") + "".join(pods))
    assert simulate(*plain)[1] == placements
    assert "Team" not in output(*plain) and "teams" not in report(*plain)["policies"][0]


def test_a_gang_is_placed_whole_or_left_out_and_is_known_by_its_team_too():
    interleaved = [row(f"{team}{n}", team, "g") for n in range(3) for team in "ab"]
    no_cpu = [row("worker", gang="h"), row("head", gang="h", cards=0, cpu=65000)]
    figures, placements = simulate(*inputs([*interleaved, *no_cpu, row("lone")]))
    assert placed(placements) == {"a0", "a1", "a2", "lone"}
    assert (figures["gangs"]["gangs_offered"], figures["gangs"]["gangs_placed"]) == (3, 1)


def test_a_gang_waits_for_its_last_member_and_for_room_and_holds_nothing_meanwhile():
    pods = [
        *rows("first", 2, gang="first", start=0, end=100),
        *rows("second", 3, gang="second", start=10, end=60),
        row("lone", start=15, end=17, cards=2),
        row("late", gang="first", start=20, end=120),
    ]
    figures, placements = simulate(*inputs(pods), "--timed")
    assert starts(placements) == {
        **{f"second{n}": 10 for n in range(3)},
        "lone": 60,
        **{name: 62 for name in ("first0", "first1", "late")},
    }
    assert (figures["gangs"]["waited_percent"], figures["gangs"]["longest_wait_seconds"]) == (
        50,
        42,
    )


def test_room_is_held_for_a_gang_behind_a_stream_of_shares():
    stream = [row(f"s{n}", milli=300, start=20 * n, end=20 * n + 200) for n in range(150)]
    flags = *inputs([*stream, *rows("g", 4, gang="g", start=301, end=400)]), "--timed"
    assert 601 <= starts(simulate(*flags)[1])["g0"] <= 601 + 30 + 200
    unheld = save("settings.yaml", "nvidia: {holdRoomNodesPercent: 0}")
    assert starts(simulate(*flags, "--config", unheld)[1])["g0"] > 3000


@pytest.mark.parametrize("group", ["nos.nebuly.com", "scheduling.x-k8s.io"])
def test_a_guarantee_is_taken_back_from_the_youngest_and_no_further(group):
    quotas = (quota(team, 2, version=f"{group}/v1alpha1") for team in "ab")
    figures, placements = simulate(*inputs([*rows("b", 4, "b"), *rows("a", 3, "a")], *quotas))
    assert placed(placements) == {"b0", "b1", "a0", "a1"}
    assert (figures["pods_placed"], figures["teams"]["b"]["pods_taken_back"]) == (4, 2)


def test_a_pod_above_the_ceiling_waits_for_its_own_team_on_any_node():
    pods = [row("a0", end=50), row("b0", "b", start=1), row("a1", start=2)]
    pods.append(row("b1", "b", start=3, cards=2))
    placements = simulate(*inputs(pods, quota("a", 1, 1), quota("b", 3)), "--timed")[1]
    assert starts(placements) == {"a0": 0, "b0": 1, "b1": 3, "a1": 50}


def test_a_borrowing_gang_goes_whole_and_later_runs_for_what_was_left():
    pods = [*rows("g", 4, "b", "g", end=1000), row("owner", start=400, end=500)]
    pods.append(row("after", "b", start=600, end=2000))
    figures, placements = simulate(*inputs(pods, quota("a", 1)), "--timed")
    assert starts(placements) == {**{f"g{n}": 500 for n in range(4)}, "owner": 400, "after": 1100}
    assert figures["teams"]["b"]["pods_taken_back"] == 4
    assert figures["gangs"]["allocated_cards"] == 4 * 1000 / 2000
    assert (figures["gangs"]["gangs_taken_back"], figures["gangs"]["mean_wait_seconds"]) == (1, 100)


def test_a_gang_that_is_partly_within_its_guarantee_goes_only_after_the_set_time():
    pods = [*rows("g", 4, "b", "g", end=9000), row("owner", start=400, end=500)]
    flags = *inputs(pods, quota("a", 2), quota("b", 2)), "--timed"
    assert starts(simulate(*flags)[1])["owner"] == 1000
    sooner = save("settings.yaml", "nvidia: {takeBackAfterSeconds: 45}")
    assert starts(simulate(*flags, "--config", sooner)[1])["owner"] == 445


@pytest.mark.parametrize("mode", [["--inflate=2.5"], ["--load=120", "--hours=2"]])
def test_copies_of_gangs_stay_whole_and_the_teams_add_up(mode):
    dice, pods = random.Random(1), []
    for n in range(30):
        size, team, end = dice.choice([1, 1, 2, 5]), dice.choice("abc"), dice.randrange(100, 2000)
        options = {"milli": dice.choice([300, 1000]), "end": end}
        pods += rows(f"j{n}-", size, team, f"g{n}" if size > 1 else "", **options)
    nodes = NODE_HEADER + "".join(f"n{n},64000,65536,4,A100\n" for n in range(6))
    flags = inputs(pods, quota("a", 16), quota("b", 6, 9), nodes=nodes)
    figures, placements = simulate(*flags, *mode)
    sizes, units = Counter(pod.split("-")[0] for pod in pods), defaultdict(list)
    for name, line in placements.items():
        units[name.split("-")[0], name.partition("#")[2]].append(line)
    for (job, _), members in units.items():
        assert len(members) == sizes[job]
        assert len({(bool(line["node"]), line.get("start")) for line in members}) == 1
    teams = figures["teams"].values()
    for key in "allocated_cards", "demanded_cards", "pods_offered":
        assert sum(team[key] for team in teams) == pytest.approx(figures[key], abs=1e-4)
    assert figures["teams"]["b"]["allocated_cards"] <= 9 and figures["gangs"]["gangs_taken_back"]


def test_the_manual_shows_what_the_examples_give():
    files = "--nodes", "nodes.csv", "--pods", "pods.csv", "--quotas", "quotas.yaml"
    text = output(*(EXAMPLES / word if "." in word else word for word in files), "--timed")
    team_tables = text[text.index("\nTeam ") : text.index("\n\nGPU allocated is")]
    assert team_tables in (EXAMPLES.parent.parent / "docs/teams.md").read_text()


def test_quotas_may_be_a_list_in_json_and_what_is_not_simulated_is_noted():
    composite = {
        "apiVersion": "nos.nebuly.com/v1alpha1",
        "kind": "CompositeElasticQuota",
        "metadata": {"name": "both", "namespace": "admin"},
        "spec": {"namespaces": ["a", "b"], "max": {GPU: "1500m", "cpu": 1}},
    }
    other = {"kind": "Namespace", "metadata": {"name": "a"}}
    pods = [row("a", "a"), row("b", "b"), row("half", "b", milli=500), row("c", "c", "g")]
    flags = inputs(pods, json.dumps({"kind": "List", "items": [other, composite]}))
    listed = "--config", save("settings.yaml", "nvidia: {compositeQuotaNamespaces: [admin]}")
    assert placed(simulate(*flags, *listed)[1]) == {"a", "half", "c"}
    notes = "\n".join(report(*flags, *listed)["notes"])
    assert "Namespace a" in notes and "cpu" in notes and "only borrow: 1; the first is c" in notes
    assert "alone in their gang: 1; the first is c" in notes
    assert "compositeQuotaNamespaces" in "".join(report(*flags)["notes"])


@pytest.mark.parametrize(
    "old, new, message",
    [
        (
            "gpu: 2",
            "gpu: two",
            'q.yaml:7: column 1: ElasticQuota "q": spec.min: nvidia.com/gpu: "t',
        ),
        ("min:", "mim:", "spec.mim: unknown field"),
        (", namespace: b", "", "metadata.namespace is missing"),
        ("v1alpha1", "v1", 'no such kind in the apiVersion "nos.nebuly.com/v1"'),
        ("kind: E", "kind: CompositeE", "spec.namespaces: expected a list"),
        ("kind: ElasticQuota\n", "", "q.yaml:7: column 1: expected a manifest"),
        ("  min", "\tmin", "q.yaml:11: column 1:"),
    ],
)
def test_a_bad_quota_is_named_with_its_line(old, new, message):
    assert message in failure(*inputs([row("p")], quota("a", 1), quota("b", 2).replace(old, new)))


def test_what_cannot_be_simulated_is_refused():
    assert "q.yaml: has no ElasticQuota" in failure(*inputs([row("p")], "kind: Namespace\n"))
    assert "q.yaml:1: column 1: expected keys" in failure(*inputs([row("p")], "a,b\n1,2\n"))
    flags = inputs([row("p")], quota("a", 1))
    assert "fgd knows no quotas" in failure(*flags, "--policy=fgd")
    assert "--defrag cannot" in failure(*flags, "--defrag")
    assert "is an input file" in failure(*flags, "--plot=q.yaml")
    assert "p.csv:1: the header has no column team" in failure(*tables(), "--quotas=q.yaml")
    assert 'p.csv:2: column 2 (team): "A"' in failure(*inputs([row("p", "A")], quota("a", 1)))
    assert "p.csv:4098: column 3 (gang)" in failure(*inputs(rows("p", 4097, gang="all")))
