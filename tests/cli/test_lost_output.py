"""Output that cannot be written is an error, and a signal leaves no draft behind."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs limits and signals")

LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (60, 60))\n"
MAIN = "from bayes_decide.cli.app import main; main()"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("output"), np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3000), "y": rng.integers(2, size=3000)})
    frame.to_csv(folder / "t.csv", index=False)
    frame.assign(x=frame.x + 3).to_csv(folder / "moved.csv", index=False)
    run(f"fit {folder}/t.csv --target y --model lda -o {folder}/m.nc")
    return folder


def started(program, line, folder, stdout, unbuffered="1"):
    env = os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", program, *line.split()]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, cwd=folder, env=env)


@pytest.mark.parametrize(
    ("line", "unbuffered"),
    [
        ("decide m.nc t.csv", "1"),
        ("decide m.nc t.csv --json", "1"),
        ("monitor m.nc moved.csv", "1"),
        ("monitor m.nc moved.csv", ""),
        ("fit --help", "1"),
    ],
)
def test_a_file_that_can_grow_no_more_is_one_error(folder, line, unbuffered):
    with (folder / "out").open("w") as out:
        result = started(LIMIT + MAIN, line, folder, out, unbuffered)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("Error: Standard output: Could not be written (File too large)")


def test_write_table_fails_too(folder):
    program = "import bayes_decide as bd; table = bd.read_table('t.csv'); write = bd.write_table\n"
    with (folder / "out").open("w") as out:
        assert "File too large" in started(program + LIMIT + "write(table, '-')", "", folder, out).stderr


@pytest.mark.parametrize(("line", "code"), [("decide m.nc t.csv", 0), ("monitor m.nc moved.csv", 3)])
def test_a_reader_that_has_seen_enough_changes_no_verdict(folder, line, code):
    reader, writer = os.pipe()
    os.close(reader)
    result = started(MAIN, line, folder, writer)
    os.close(writer)
    assert (result.returncode, "Error" in result.stderr) == (code, False)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_while_writing_leaves_only_the_old_file(tmp_path, name):
    Path(tmp_path, "out.csv").write_text("old")
    program = (
        "import os, signal, time; from bayes_decide.tables.io.writing import replacing\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        f"with replacing('out.csv') as draft: draft.write_text('new'); "
        f"os.kill(os.getpid(), signal.{name}); time.sleep(9)"
    )
    assert started(program, "", tmp_path, None).returncode == 128 + getattr(signal, name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
