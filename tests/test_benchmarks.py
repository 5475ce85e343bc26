import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
# These need PyTorch and the peers, or a GPU.
LEFT_OUT = {"peers", "by_runs", "mmd", "mmd_on_gpu"}


def run(*arguments):
    command = [sys.executable, ROOT / "benchmarks/run.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_table_has_its_place_in_the_docs_and_runs_in_quick_mode():
    names = re.findall(r"\w+", run("--help").partition("Tables:")[2])
    placed = re.findall(r"<!-- (\w+) -->", (ROOT / "docs/benchmarks.md").read_text())
    assert sorted(names) == sorted(placed)

    wanted = [name for name in names if name not in LEFT_OUT]
    tables = run("--quick", "--jobs", "1", *wanted).split("\n## ")[1:]
    assert len(tables) == len(wanted)
    for table in tables:
        widths = [line.count("|") for line in table.splitlines() if line.startswith("|")]
        assert len(widths) > 2 and len(set(widths)) == 1, table
