"""Checkouts of other projects, which the caller names by path. None of their files is in kerf."""

import os
from pathlib import Path

import pytest

# Where a checkout has its CRDs.
CRD_FOLDERS = {
    "nos": "config/operator/crd/bases",
    "koordinator": "config/crd/bases",
    "cohdi": "config/crd/bases",
    "intel": "deployments/operator/crd/bases",
    "scheduler-plugins": "config/crd/bases",
}


def variable_of(project):
    return f"KERF_{project.upper().replace('-', '_')}_CHECKOUT"


def checkout(project):
    """None if it is not given."""
    path = os.environ.get(variable_of(project))
    return Path(path) if path else None


def needs_checkout(*projects):
    """A mark that skips a test unless all these checkouts are given."""
    missing = [variable_of(project) for project in projects if not checkout(project)]
    return pytest.mark.skipif(bool(missing), reason=f"no checkout in {' or '.join(missing)}")


def upstream_crd_folders():
    """The CRDs that a test cluster gets in place of kerf's, if KERF_UPSTREAM_CRDS asks for that."""
    if not os.environ.get("KERF_UPSTREAM_CRDS"):
        return []
    folders = [checkout(name) / folder for name, folder in CRD_FOLDERS.items() if checkout(name)]
    assert folders, "KERF_UPSTREAM_CRDS is set, but no checkout that has CRDs is given"
    return folders
