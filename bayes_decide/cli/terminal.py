"""Talking to the terminal. Results go to standard output, all else to standard error, and nothing is markup."""

import contextlib
import errno
import io
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Buffer, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import typer

from bayes_decide.core.progress import paused, working

if TYPE_CHECKING:
    from bayes_decide.report.sections import Text


_INTERRUPTED = 130
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: object) -> str:
    """With control characters spelled out, so that a label cannot command the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))


def say(text: str = "") -> None:
    with paused():
        print(visible(text))


def say_exactly(text: str) -> None:
    """For text that a program will read. Only a terminal has its control characters spelled out."""
    with paused():
        print(visible(text) if sys.stdout.isatty() else text)


def note(text: str) -> None:
    with paused():
        print(visible(text), file=sys.stderr)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, words: bool = False) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text as PlainText

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, name in enumerate(header):
        table.add_column(PlainText(visible(name)), justify="left" if words or not place else "right", overflow="fold")
    for row in rows:
        table.add_row(*(PlainText(visible(cell)) for cell in row))
    with paused():
        Console(width=None if sys.stdout.isatty() else 160).print(table)
        print()


def show_text(text: "Text") -> None:
    for item in text:
        if isinstance(item, str):
            say(item)
        else:
            show_table(item.header, item.rows, words=item.is_words)


def show_json(result: object) -> None:
    def strict(value: object) -> object:
        if isinstance(value, Mapping):
            return {str(key): strict(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [strict(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    with paused():
        print(json.dumps(strict(result), indent=1, default=str))


class _Output(io.FileIO):
    """Standard output, which names itself when it fails."""

    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())  # or what is still buffered would fail again
            remedy = "so the output is incomplete. Free some space, or send it elsewhere"
            raise OSError(
                error.errno, f"Could not be written ({error.strerror}), {remedy}", "Standard output"
            ) from None


@contextlib.contextmanager
def whole_output() -> Iterator[None]:
    """What the block prints is written in full, or is an error. Unbuffered, Python drops the rest of a short write."""
    if sys.stdout is None:
        raise OSError(errno.EBADF, "It is closed, so the output would be lost. Send it to a file", "Standard output")
    if sys.stdout.isatty() or id(sys.stdout) != id(sys.__stdout__):  # or a caller has put its own in place
        yield
        return
    sys.stdout.flush()
    output = io.TextIOWrapper(io.BufferedWriter(_Output(sys.stdout.fileno(), "w", closefd=False)), "utf-8")
    try:
        with contextlib.redirect_stdout(output):
            yield
    finally:
        with contextlib.suppress(BrokenPipeError):  # a reader that has left does not cancel an alarm
            output.flush()


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Print notices plainly and once, and turn a user's mistake into a message."""
    from bayes_decide.core.notices import Notice

    seen: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if category in (Notice, RuntimeWarning) and str(message) not in seen:
            seen.add(str(message))
            note(f"Note: {message}")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings(action="always"), working(), whole_output():
            warnings.showwarning = show
            yield
    except KeyboardInterrupt:
        note("Stopped. No file was left half written.")
        raise typer.Exit(_INTERRUPTED) from None
    except BrokenPipeError:  # the reader, such as head, has seen enough
        pass
    except (ValueError, TypeError, OSError, ImportError) as error:
        if os.environ.get("BAYES_DECIDE_TRACEBACK"):
            raise
        if isinstance(error, OSError) and error.filename and error.strerror:
            note(f"Error: {error.filename}: {error.strerror}.")
        else:
            note(f"Error: {error}")
        raise typer.Exit(1) from None
