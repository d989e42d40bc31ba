"""A file of examples has the fixture `example_cluster`, with the devices that they want."""

import pytest

from e2e.examples.applier import Applier


@pytest.fixture(scope="module")
def module_applier(example_cluster):
    return Applier(example_cluster)


@pytest.fixture
def applier(module_applier):
    """What the test applies is deleted after it."""
    yield module_applier
    module_applier.clear()
    module_applier.cluster.check_kerf_was_sound()
