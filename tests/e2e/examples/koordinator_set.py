"""Which of Koordinator's manifests are examples for kerf, and how they are read.

The candidates are each YAML file in examples/ of its repository, at a7a1b76, and each code block
with a `kind` in docs/ of its manual, as of January 2025. A page or a file counts if its subject is
colocation, the SLO config, profiles, priorities, GPU sharing, gangs or elastic quotas. There, all
that the reader is told to apply counts. What is applied in turn for one result is one example.
"""

import re
import textwrap

from e2e.checkouts import checkout
from e2e.examples.manifests import from_file, from_text

REPOSITORY, SITE = checkout("koordinator"), checkout("koordinator-site")

# By the start of the path.
OTHER_SUBJECTS = {
    "examples/spark-operator-chart/": "a chart of Spark's operator",
    "examples/spark-jobs/spark-": "SparkApplications, which only that operator reads",
    "designs/": "proposals, not instructions",
    "best-practices/fine-grained-cpu-orchestration": "binding pods to CPUs",
    "user-manuals/fine-grained-cpu-orchestration": "binding pods to CPUs",
    "user-manuals/cpu-burst": "koordlet's tuning of the kernel",
    "user-manuals/cpu-qos": "koordlet's tuning of the kernel",
    "user-manuals/memory-qos": "koordlet's tuning of the kernel",
    "user-manuals/host-application-qos": "koordlet's tuning of the kernel",
    "user-manuals/performance-collector": "koordlet's metrics",
    "user-manuals/load-aware-": "placing and moving pods by the nodes' load",
    "user-manuals/pod-migration-job": "the descheduler",
    "user-manuals/resource-reservation": "Reservations",
}

# Blocks of the pages that count, by their first line.
NOT_TO_APPLY = {
    "what a command prints": {
        "best-practices/colocation-of-spark-jobs": [52],
        "user-manuals/capacity-scheduling": [105, 209, 725, 846, 936],
        "user-manuals/colocation-profile": [110],
        "user-manuals/device-scheduling-gpu-share-with-hami": [140],
        "user-manuals/fine-grained-device-scheduling": [50, 108, 178],
        "user-manuals/gang-scheduling": [124, 219],
        "user-manuals/slo-config": [46, 359, 418],
    },
    "a fragment, with dots for the rest": {
        "user-manuals/capacity-scheduling": [635],
        "user-manuals/cpu-suppress": [41],
        "user-manuals/fine-grained-device-scheduling": [221, 234, 248],
    },
    "installs or configures one of Koordinator's own programs": {
        "best-practices/colocation-of-hadoop-yarn": [167],
        "user-manuals/capacity-scheduling": [543, 592],
        "user-manuals/device-scheduling-gpu-share-with-hami": [32],
        "user-manuals/gang-scheduling": [338],
    },
}


def blocks_of(page):
    """The text of each block with a `kind`, by its first line. Not all are marked as YAML."""
    text = (SITE / f"docs/{page}.md").read_text()
    return {
        text.count("\n", 0, block.start()) + 1: textwrap.dedent(block[1])
        for block in re.finditer(r"(?ms)^[ \t]*```[^\n]*\n(.*?)^[ \t]*```", text)
        if re.search(r"(?m)^\s*kind: \w", block[1])
    }


def candidates():
    """Each is the path of a file, or PAGE:LINE."""
    for file in REPOSITORY.glob("examples/**/*.yaml"):
        yield str(file.relative_to(REPOSITORY))
    for file in SITE.glob("docs/**/*.md"):
        page = str(file.relative_to(SITE / "docs").with_suffix(""))
        yield from (f"{page}:{line}" for line in blocks_of(page))


def in_scope():
    left_out = {
        f"{page}:{line}"
        for pages in NOT_TO_APPLY.values()
        for page, lines in pages.items()
        for line in lines
    }
    return {name for name in candidates() if not name.startswith(tuple(OTHER_SUBJECTS))} - left_out


def read(name):
    """The documents of a candidate. The manual leaves the quotes off some labels' `true` and
    `false`, which no API server takes. They are put back, or those examples would show nothing."""
    page, _, line = name.partition(":")
    documents = from_text(blocks_of(page)[int(line)]) if line else from_file(REPOSITORY / name)
    for labels in filter(None, (document["metadata"].get("labels") for document in documents)):
        labels.update({k: str(v).lower() for k, v in labels.items() if isinstance(v, bool)})
    return documents
