import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_line_names_something_that_exists():
    """Otherwise a renamed test would leave the quick tests without a word."""
    for line in re.findall(r"^\w.*", (ROOT / "tests/quick.txt").read_text(), re.MULTILINE):
        path, *names = line.split("::")
        assert (ROOT / path).exists(), line
        assert all(re.search(rf"(def|class) {name}\b", (ROOT / path).read_text()) for name in names), line
