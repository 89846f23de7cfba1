"""Each page's Python samples run in order, as one script."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT = re.compile(r"^```\n\n```text\n(.*?)^```", re.DOTALL | re.MULTILINE)  # of the sample just above
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def headings_of(page):
    titles = re.findall(r"^#+ (.*)", SAMPLE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_samples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))  # for workers
    names = {"__name__": "__main__"}
    for sample in SAMPLE.findall(page.read_text()):
        if "import cupy" not in sample:
            exec(compile(sample, page.name, "exec"), names)
    printed = capsys.readouterr().out
    for shown in OUTPUT.findall(page.read_text()):
        assert shown in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", SAMPLE.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in headings_of(target), (path, anchor)
