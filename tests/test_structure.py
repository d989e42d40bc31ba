"""Rules for the shape of the C code that no compiler checks. docs/architecture.md says why."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

import pytest

ROOT = Path(__file__).resolve().parent.parent
NOT_CODE = re.compile(
    r"""/\*.*?\*/|//[^\n]*|\#include[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S
)
MOST_CONDITIONALS_IN_1000_LINES = 15

# Words that kerf once used in a sense of its own. The glossary has those to use.
PRIVATE_WORDS = """
    berth blind board carve composer cut cutting desk doomed doubted draft era errand exam
    foreign gained gains gauges grant granted guard guest habit handout inquiry journal layout lull
    memo mirror mix news obstacle odometer offer offered orders outlet outlook placing pool porter
    prod question rack recall recut refusal resident respell rival roster scene seat setback shape
    shelf shun sift signs site situation slice spared squeeze squeezed stamp stock stranger subject
    supplies supply surroundings survey surveyed suspect talk tallies tally tenant trip unserved
    verdict vet vetting view ward warden ware waste wish wishes woken caller
""".split()
# Where one of them is somebody else's word.
BORROWED_WORDS = {
    "": r"\w*LEAST_WASTE|TIER_PROD|prod_\w+|\w+_subject_\w*name|tenant_uuid"
    r"|(?i:\w*(resource_slice|pool_name)\w*)",
    "limiter": r"(?i:\w*pool\w*)",  # CUDA's memory pools
    "sim": r"(?i:\w*(pool|slice)\w*)",  # likewise, and NVML's slices of a card
}


def c_files(*folders):
    found = [path for folder in folders for path in sorted((ROOT / folder).rglob("*.[ch]"))]
    assert found
    return found


def code_of(path):
    return NOT_CODE.sub(" ", path.read_text())


def includes():
    """Pairs of a file of src/ and a header of src/ that it includes."""
    for path in c_files("src"):
        for header in re.findall(r'(?m)^#include "(.+)"', path.read_text()):
            found = [base / header for base in (path.parent, ROOT / "src")]
            for match in [candidate.resolve() for candidate in found if candidate.exists()][:1]:
                yield str(path.relative_to(ROOT / "src")), str(match.relative_to(ROOT / "src"))


def unit_of(name):
    """A module's or a protocol's folder, or else the top one."""
    parts = PurePosixPath(name).parts
    return "/".join(parts[:2]) if parts[0] in ("vendor", "features", "api") else parts[0]


def why_forbidden(name, header):
    own, other = unit_of(name), unit_of(header)
    is_module = own.startswith(("vendor/", "features/"))
    if own == other:
        return None
    if header.endswith("_internal.h"):
        return "it is internal"
    if other.startswith("features/"):
        return "nothing may depend on a feature"
    if other.startswith("vendor/") and not (is_module or own == "cmd"):
        return "shared code names no vendor"
    if other.startswith("vendor/") and not header.startswith(f"{other}/public/"):
        return "only a vendor's public/ is for others"
    if other == "cmd" and own != "main.c":
        return "only main.c uses the commands"
    return None


def find_circle(pairs, group):
    graph = defaultdict(set)
    for name, header in pairs:
        if group(name) != group(header):
            graph[group(name)].add(group(header))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(reversed(error.args[1]))
    return None


def folder_of(name):
    return str(PurePosixPath(name).parent)


def test_no_file_includes_what_it_may_not():
    faults = [
        f"{name}: {header}: {why}"
        for name, header in includes()
        if (why := why_forbidden(name, header))
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("group", [folder_of, unit_of])
def test_no_folders_include_each_other_in_a_circle(group):
    assert find_circle(includes(), group) is None


@pytest.mark.parametrize(
    "name, header",
    [
        ("core/pod.c", "vendor/nvidia/public/names.h"),
        ("sched/fit.c", "features/loan/plan/loan.h"),
        ("features/fabric/plan/attach.c", "features/partition/model/state.h"),
        ("features/partition/agent/job.c", "vendor/nvidia/nvml/mig.h"),
        ("vendor/intel/module.c", "core/ledger_internal.h"),
    ],
)
def test_the_rules_catch_a_wrong_include(name, header):
    assert why_forbidden(name, header)


def test_the_rules_catch_a_circle():
    assert find_circle([*includes(), ("base/log.c", "core/pod.h")], folder_of)


@pytest.mark.parametrize("folder", ["src", "limiter", "hook", "sim", "tests", "bench"])
def test_no_identifier_has_a_private_word(folder):
    private = {word + ending for word in PRIVATE_WORDS for ending in ("", "s")}
    borrowed = "|".join(BORROWED_WORDS[key] for key in ("", folder) if key in BORROWED_WORDS)
    faults = []
    for path in c_files(folder):
        # A test's name is a sentence, and uses the manual's words.
        code = re.sub(r"\bT(EST)?\(\s*\w+\)", "", code_of(path))
        names = {
            name
            for name in re.findall(r"\b[A-Za-z_]\w*", code)
            if private & set(name.lower().split("_")) and not re.fullmatch(borrowed, name)
        }
        if names:
            faults.append(f"{path.relative_to(ROOT)}: {' '.join(sorted(names))}")
    assert not faults, "\n".join(faults)


def test_no_struct_name_has_two_meanings():
    places = defaultdict(list)
    for path in c_files("src"):
        for tag in re.findall(r"\b(?:struct|enum) (\w+) \{", code_of(path)):
            places[tag].append(str(path.relative_to(ROOT)))
    faults = [f"{tag}: {' '.join(paths)}" for tag, paths in places.items() if len(paths) > 1]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("folder", ["src", "limiter"])
def test_decisions_are_mostly_written_with_if(folder):
    paths = c_files(folder)
    conditionals = sum(code_of(path).count("?") for path in paths)
    lines = sum(path.read_text().count("\n") for path in paths)
    assert 1000 * conditionals / lines <= MOST_CONDITIONALS_IN_1000_LINES
