"""Draw the manual's pictures again, by running the samples of its page of pictures: `python -m tools.pictures`."""

import contextlib
import re
from pathlib import Path

import matplotlib

_DOCS = Path(__file__).parents[1] / "docs"

if __name__ == "__main__":
    matplotlib.use("agg")
    samples = re.findall(r"^```python\n(.*?)^```", (_DOCS / "pictures.md").read_text(), re.DOTALL | re.MULTILINE)
    with contextlib.chdir(_DOCS / "pictures"):
        exec("\n".join(samples), {})
