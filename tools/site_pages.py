"""A hook of MkDocs, for the site's pages that lie outside `docs/`: the README, the changelog and the examples."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

_ROOT = Path(__file__).parents[1]


def on_files(files: Any, config: Any) -> None:
    for name, page in (("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md")):
        files.append(File.generated(config, page, content=(_ROOT / name).read_text().replace("](docs/", "](")))
    for path in sorted(_ROOT.glob("examples/*.py")):
        page = f"# {path.name}\n\n```python\n{path.read_text()}```\n"
        files.append(File.generated(config, f"examples/{path.stem}.md", content=page))


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown)
