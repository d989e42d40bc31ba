"""Shared by all tests: the tools' PATH, the order of the run, and its last line."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.setdefault("KERF_TOOLS", str(ROOT / ".tools")))
os.environ["PATH"] = f"{TOOLS / 'bin'}:{os.environ['PATH']}"


def pytest_collection_modifyitems(items):
    """Quick tests go first, and none of them competes with the cluster for the processor."""
    items.sort(key=lambda item: item.path.parent.name == "e2e")


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or not reporter.stats:
        return

    def tests(*outcomes):
        return {report.nodeid for outcome in outcomes for report in reporter.stats.get(outcome, [])}

    failed = tests("failed", "error")
    line = f"{len(tests('passed') - failed)} passed, {len(failed)} failed"
    skipped = tests("skipped", "xfailed")
    reporter.write_line(f"{line}, {len(skipped)} skipped" if skipped else line)
