"""The notebooks run, and are committed with clean outputs."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(
    (Path(__file__).parents[2] / "notebooks").glob("*.ipynb"), key=lambda path: int(path.name.split("-")[0])
)
MACHINE_PATH = re.compile(r"(?<![\w.])/(home|Users|root|tmp|work|usr|opt|var)/|site-packages|\b[A-Z]:\\")

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def test_the_index_lists_every_notebook():
    index = (NOTEBOOKS[0].parent / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\]\((.+?\.ipynb)\)", index) == [path.name for path in NOTEBOOKS]


@each_notebook
def test_the_committed_outputs_are_clean(path):
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("execution" in cell.metadata for cell in cells)
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    # Pictures are taken out before the search for paths, since base64 can spell one by chance.
    pictures = [output.get("data", {}).pop("image/png", None) for output in outputs]
    assert any(pictures)
    assert not MACHINE_PATH.search(nbformat.writes(notebook))
    assert path.stat().st_size < 250_000


@each_notebook
def test_it_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # The kernel then draws inline, as it does for a reader.
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
