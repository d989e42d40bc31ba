"""Links kerf without each module that can be taken out, and has it share a card.

The objects are those of the whole build. That the rest compiles without the module's headers
follows from test_structure.py.
"""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "src"
OBJECTS = ROOT / "build/src/libkerf.a.p"
FOLDERS = [*sorted(SOURCES.glob("features/*")), *SOURCES.glob("vendor/intel")]
CASES = {folder.name: [folder] for folder in FOLDERS} | {"all": FOLDERS}


def link_without(folders, scratch):
    table = (SOURCES / "modules.c").read_text()
    for folder in folders:
        table, rows = re.subn(rf"ROW\({folder.name}_module\)", "", table)
        assert rows == 1
    (scratch / "modules.c").write_text(table)
    kept = [
        source
        for source in SOURCES.glob("*/**/*.c")
        if not any(source.is_relative_to(folder) for folder in folders)
    ]
    objects = [OBJECTS / ("_".join(source.relative_to(SOURCES).parts) + ".o") for source in kept]
    objects += [*OBJECTS.glob("meson-generated*.o"), ROOT / "build/kerf.p/src_main.c.o"]
    needed = subprocess.check_output(["objdump", "-p", ROOT / "build/kerf"], text=True)
    libraries = [f"-l:{name}" for name in re.findall(r"NEEDED\s+(lib\S+)", needed)]
    command = ["cc", "-D_GNU_SOURCE", f"-I{SOURCES}", "-s", "-o", scratch / "kerf"]
    subprocess.run([*command, scratch / "modules.c", *objects, *libraries], check=True)
    return scratch / "kerf"


@pytest.mark.parametrize("case", CASES)
def test_two_pods_share_a_card_without(case, tmp_path):
    kerf = link_without(CASES[case], tmp_path)
    (tmp_path / "nodes").write_text("sn,cpu_milli,memory_mib,gpu,model\nn,8000,8000,1,T4\n")
    pods = "".join(f"{name},100,100,1,400\n" for name in "abc")
    (tmp_path / "pods").write_text(f"name,cpu_milli,memory_mib,num_gpu,gpu_milli\n{pods}")
    flags = ["--nodes=nodes", "--pods=pods", "--placements=placed"]
    subprocess.run([kerf, "simulate", *flags], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "placed").read_text().splitlines()[1:] == ["a,n,0", "b,n,0", "c,,"]

    # The chart switches a feature off by this flag, so the word must still be taken.
    for command in ("control", "agent"):
        flags = ["--without=slices,lending,fabric,intel", "--namespace=not a name"]
        result = subprocess.run([kerf, command, *flags], capture_output=True, text=True)
        assert result.returncode == 1 and "--without" not in result.stderr
