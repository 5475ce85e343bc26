import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
NUMBER = r"-?\d+\.?\d*"
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]


def test_it_agrees_with_maximum_likelihood(tmp_path):
    command = [sys.executable, "-m", "rankest_jax"]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    rows = {row[0]: row[1:] for row in map(str.split, output.splitlines()) if row}
    known = {"mu": (3.875, 0.028), "sigma": (0.198, 0.020), "xi": (-0.050, 0.098)}
    for name, (published, standard_error) in known.items():
        estimate, lower, upper, likelihood = map(float, rows[name])
        assert likelihood == pytest.approx(published, abs=1e-3)
        assert estimate == pytest.approx(published, abs=standard_error / 2)
        assert lower < likelihood < upper and lower <= estimate <= upper


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_in_the_docs_run(page, monkeypatch, tmp_path, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed
    for shown in re.findall(r"```text\n(.*?)```", page.read_text(), re.DOTALL):
        assert re.sub(NUMBER + r"|\s", "", shown) == re.sub(NUMBER + r"|\s", "", printed)
        numbers = [list(map(float, re.findall(NUMBER, text))) for text in (shown, printed)]
        assert numbers[0] == pytest.approx(numbers[1], abs=0.05)


def test_the_api_reference_is_up_to_date():
    page = runpy.run_path(ROOT / "docs/build_api.py")["page"]()
    assert page == (ROOT / "docs/api.md").read_text(), "python docs/build_api.py > docs/api.md"
