"""The chart's dashboard and alert rules."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parent.parent
FILES = ROOT / "deploy/chart/files"


def expressions():
    [group] = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]
    panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
    targets = [target for panel in panels for target in panel.get("targets", [])]
    return [one["expr"] for one in group["rules"] + targets]


def test_each_metric_that_they_use_is_one_that_kerf_serves():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.c"))
    used = set(re.findall(r"\b(?:kerf|hami)_\w+", " ".join(expressions())))
    assert len(used) > 10
    assert not {name for name in used if f'"{name}"' not in source}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    rules = [{"record": f"query{n}", "expr": text} for n, text in enumerate(expressions())]
    (tmp_path / "all.yaml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    subprocess.run(
        ["promtool", "check", "rules", FILES / "alerts.yaml", tmp_path / "all.yaml"], check=True
    )


def test_the_manual_names_each_alert_and_each_kind_of_trouble():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.c"))
    kinds = re.findall(r'struct trouble_kind \w+ = \{\s*"(\w+)"', source)
    alerts = re.findall(r"alert: (\w+)", (FILES / "alerts.yaml").read_text())
    for names, page in (kinds, "troubles.md"), (alerts, "operating.md"):
        text = (ROOT / "docs" / page).read_text()
        assert names and not [name for name in names if f"`{name}`" not in text]
