"""Talking to the terminal. Results go to standard output, all else to standard error, and nothing is markup."""

import contextlib
import io
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import typer

type Options = SimpleNamespace

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: Any) -> str:
    """With control characters spelled out, so that a label cannot command the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))


def say(text: str = "") -> None:
    print(visible(text))


def note(text: str) -> None:
    print(visible(text), file=sys.stderr)


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]], *, words: bool = False) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, name in enumerate(header):
        table.add_column(Text(visible(name)), justify="left" if words or not place else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(visible(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)
    print()


def show_json(result: Any) -> None:
    def strict(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): strict(own) for key, own in value.items()}
        if isinstance(value, list | tuple):
            return [strict(own) for own in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(strict(result), indent=1, default=str))


@contextlib.contextmanager
def working(message: str) -> Iterator[None]:
    """A spinner, for a person who is watching."""
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(visible(message))) if sys.stderr.isatty() else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def reporting(params: Mapping[str, Any]) -> Iterator[Options]:
    """Give a command its options, print notices plainly and once, and turn a user's mistake into a message."""
    seen: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if category.__name__ in ("Notice", "RuntimeWarning") and str(message) not in seen:
            seen.add(str(message))
            note(f"Note: {message}")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings(action="always"):
            warnings.showwarning = show
            yield SimpleNamespace(**params)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OSError, ImportError) as error:
        if os.environ.get("BAYES_DECIDE_TRACEBACK"):
            raise
        if isinstance(error, OSError) and error.filename and error.strerror:
            note(f"Error: {error.filename}: {error.strerror}.")
        else:
            note(f"Error: {error}")
        raise typer.Exit(1) from None
