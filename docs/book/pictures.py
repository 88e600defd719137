"""Run the examples of docs/guide.md, and save what each draws under the name that follows it."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from tubelib.plots import STYLE

GUIDE = Path(__file__).resolve().parents[1] / "guide.md"
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n!\[[^]]*\]\((.+?)\))?", re.MULTILINE | re.DOTALL)

if __name__ == "__main__":
    plt.switch_backend("agg")
    plt.style.use(STYLE)
    names: dict[str, object] = {}
    for code, picture in EXAMPLE.findall(GUIDE.read_text("utf-8")):
        exec(code, names)
        if picture:
            (GUIDE.parent / picture).parent.mkdir(exist_ok=True)
            plt.savefig(GUIDE.parent / picture, dpi=100, metadata={"Software": None})
            plt.close("all")
