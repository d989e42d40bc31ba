"""What control and the agents really serve, by Prometheus's own checker."""

import json
import re
import shutil
import subprocess

import pytest

from e2e.api import wait_for
from e2e.pods import container, pod

# promtool's one objection to the names that HAMi's dashboards need.
HAMIS_OWN = 'hami_gpu_shared_count non-histogram and non-summary metrics should not have "_count"'


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_what_is_served(cluster, ns, make_node):
    odd = {"id": "GPU-odd", "count": 1, "devmem": 1, "health": True, "type": 'a"b\\c'}
    make_node("odd", json.dumps([odd]))
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "9000"}}}
    cluster.api.create(f"{ns.path}/resourcequotas", quota)
    holds = container(gpu=1, gpumem=1000, then="gpu-probe --alloc 100 --hold & wait")
    ns.run(pod("p", holds, on="node1"))
    for source, signs in (
        (cluster.leader(), ["GPU-odd", "hami_resource_quota_used{", 'pod="p"']),
        (cluster.agent("node1"), ["kerf_card_healthy{", 'pod="p"']),
    ):
        wait_for(lambda s=source, w=signs: all(one in cluster.metrics(s) for one in w), signs)
        text = cluster.metrics(source)
        done = subprocess.run(
            ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
        )
        findings = [line for line in done.stderr.splitlines() if not line.startswith(HAMIS_OWN)]
        assert findings == [] and done.returncode in (0, 3)
        assert "hami_build_info{version=" in text
        series = re.findall(r"(?m)^([^#].*) \S+$", text)
        assert len(series) == len(set(series)), "Prometheus drops a scrape with a series twice"
