"""Counts the examples that behave as on their own system.

The test of one example has the mark `example(SYSTEM)`. If kerf is known to differ, the test checks
what kerf does instead, and the mark is `example(SYSTEM, differs=REASON)`.
"""

from collections import defaultdict

import pytest


def example(system, name, *values, differs=None):
    """A parameter for the test of one example."""
    return pytest.param(*values, id=name, marks=pytest.mark.example(system, differs=differs))


def note_example(item):
    if mark := item.get_closest_marker("example"):
        item.user_properties.append(("example", (mark.args[0], mark.kwargs.get("differs"))))


def print_tally(reporter):
    """An example whose test fails counts as one that differs."""
    systems = defaultdict(dict)
    for outcome in "passed", "failed", "error":
        for report in reporter.stats.get(outcome, []):
            if noted := dict(getattr(report, "user_properties", [])).get("example"):
                system, differs = noted
                systems[system][report.nodeid] = differs if report.passed else "its test failed"
    if not systems:
        return
    reporter.section("examples that behave as on their own system")
    everything = {test: why for tests in systems.values() for test, why in tests.items()}
    for system, tests in *sorted(systems.items()), ("All", everything):
        same = sum(why is None for why in tests.values())
        reporter.write_line(f"{system}: {same} of {len(tests)} ({same / len(tests):.1%})")
    for test, why in everything.items():
        if why:
            reporter.write_line(f"  {test.partition('::')[2]}: {why}")
