"""Shared by all tests: the tools' PATH, the order and lanes of the run, and its last line."""

import json
import os
from collections import defaultdict
from pathlib import Path

import pytest
from e2e.examples.tally import note_example, print_tally

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.setdefault("KERF_TOOLS", str(ROOT / ".tools")))
os.environ["PATH"] = f"{TOOLS / 'bin'}:{os.environ['PATH']}"
# Where scripts/test gathers the counts of its parts. The processes that we start do not see it.
TALLY = os.environ.pop("KERF_TALLY", None)


def batch_of(item):
    """(stage, name). The tests of a batch run in one lane, in order, and can share fixtures.

    A change of chart values restarts kerf, so such tests come after those that need none. Tests
    with no cluster come last, where they fill the lanes that are done first.
    """
    if chart := item.get_closest_marker("chart"):
        return 1, json.dumps(chart.kwargs, sort_keys=True, default=str)
    return 0 if item.path.is_relative_to(ROOT / "tests/e2e") else 2, str(item.path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    batches = defaultdict(list)
    for item in items:
        if item.path.parent.name == "limiter":
            item.add_marker("quiet")
        note_example(item)
        batches[batch_of(item)].append(item)

    def longest_first(key):
        """The size of its source is the guess at how long a batch takes."""
        return key[0], -sum(path.stat().st_size for path in {item.path for item in batches[key]})

    items.clear()
    for number, key in enumerate(sorted(batches, key=longest_first)):
        for item in batches[key]:
            item.add_marker(pytest.mark.xdist_group(str(number)))
            items.append(item)


def pytest_terminal_summary(terminalreporter):
    print_tally(terminalreporter)


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or not reporter.stats or hasattr(config, "workerinput"):
        return

    def tests(*outcomes):
        return {report.nodeid for outcome in outcomes for report in reporter.stats.get(outcome, [])}

    failed, skipped = tests("failed", "error"), tests("skipped", "xfailed")
    passed = tests("passed") - failed
    if TALLY:
        with open(TALLY, "a") as file:
            print(len(passed), len(failed), len(skipped), file=file)
    else:
        line = f"{len(passed)} passed, {len(failed)} failed"
        reporter.write_line(f"{line}, {len(skipped)} skipped" if skipped else line)
