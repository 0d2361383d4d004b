"""In a real terminal and a real notebook."""

import os
import re
import signal
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

pty = pytest.importorskip("pty")

WORK = """
import time
from bayes_decide.core.progress import counted, working
with working("Quick"):
    time.sleep(0.1)
with working("Slow"):
    for _ in counted([0, 3], "part"):
        time.sleep(_)
"""


def in_a_terminal(arguments, interrupt_at=None, **environment):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([sys.executable, *arguments], stdout=theirs, stderr=theirs, env=os.environ | environment)
    os.close(theirs)
    seen = ""
    with open(ours, "rb", buffering=0) as screen:
        try:
            while chunk := screen.read(4096):
                seen += chunk.decode(errors="replace")
                if interrupt_at and interrupt_at in seen:
                    process.send_signal(signal.SIGINT)
                    interrupt_at = None
        except OSError:  # the program has closed its end
            pass
    return process.wait(), seen


def test_only_slow_work_is_shown_and_the_line_is_then_erased():
    seen = in_a_terminal(["-c", WORK])[1]
    assert "Slow › part 2 of 2" in seen
    assert "Quick" not in seen
    assert re.search(r"\r +\r$", seen)
    assert in_a_terminal(["-c", WORK], BAYES_DECIDE_PROGRESS="0") == (0, "")
    assert subprocess.run([sys.executable, "-c", WORK], capture_output=True).stderr == b""


def test_a_notebook_shows_it_under_the_cell_that_is_running():
    cells = [nbformat.v4.new_code_cell(WORK) for _ in range(2)]
    for cell in NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=120).execute().cells:
        assert "Slow › part 2 of 2" in "".join(output.text for output in cell.outputs)


def test_ctrl_c_stops_a_command_and_keeps_the_old_file(tmp_path, rng):
    x = rng.normal(size=(60_000, 10))
    pd.DataFrame(x).add_prefix("x").assign(y=np.sign(x[:, 0] * x[:, 1])).to_csv(tmp_path / "past.csv", index=False)
    (tmp_path / "model.nc").write_text("the old model")
    command = ["fit", str(tmp_path / "past.csv"), "--target", "y", "-o", str(tmp_path / "model.nc")]
    program = ["-c", "from bayes_decide.cli.app import main; main()", *command]
    code, seen = in_a_terminal(program, interrupt_at="step", OMP_NUM_THREADS="2")
    assert (code, "Traceback" in seen, "Stopped." in seen) == (130, False, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.nc", "past.csv"]
    assert (tmp_path / "model.nc").read_text() == "the old model"
