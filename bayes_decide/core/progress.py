"""One line that says what is being worked on, for a person who has been waiting at a terminal or a notebook."""

import contextlib
import functools
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator

_PATIENCE, _TICK = 2.0, 0.25
"""In seconds."""


class _Line:
    """Redrawn by a thread of its own, so that its clock runs while the work is inside one long call."""

    def __init__(self) -> None:
        self.steps: list[str] = []
        self.began = time.monotonic()
        self.pauses = self.width = 0
        self.drawing, self.finished = threading.Lock(), threading.Event()

    def run(self) -> None:
        while not self.finished.wait(_TICK):
            with self.drawing:
                if not (self.pauses or self.finished.is_set()) and time.monotonic() - self.began >= _PATIENCE:
                    self._draw()

    def _draw(self) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self.began), 60)
        text = f"{minutes}:{seconds:02} {' › '.join(dict.fromkeys(filter(None, self.steps))) or 'Starting'}"
        text = "".join(filter(str.isprintable, text))[: shutil.get_terminal_size().columns - 1]
        print(f"\r{text:<{self.width}}", end="", file=sys.stderr, flush=True)
        self.width = len(text)

    def erase(self) -> None:
        with self.drawing:
            if self.width:
                print(f"\r{'':<{self.width}}\r", end="", file=sys.stderr, flush=True)
            self.width = 0


_lines: list[_Line] = []
"""The one that is in use, if any."""


def _is_watched() -> bool:
    if threading.current_thread() is not threading.main_thread() or os.environ.get("BAYES_DECIDE_PROGRESS") == "0":
        return False
    return (
        bool(_lines) or type(sys.stderr).__module__.startswith("ipykernel") or bool(sys.stderr and sys.stderr.isatty())
    )


@contextlib.contextmanager
def working(title: str = "") -> Iterator[None]:
    """Show the title if the work lasts, after those of any blocks around this one."""
    if not _is_watched():
        yield
        return
    if is_outermost := not _lines:
        _lines.append(_Line())
    line, depth = _lines[0], len(_lines[0].steps)
    try:
        line.steps.append(title)
        if is_outermost:
            threading.Thread(target=line.run, daemon=True).start()
        yield
    finally:
        del line.steps[depth:]
        if is_outermost:
            _lines.clear()
            line.finished.set()
            line.erase()


def shows_progress[**Options, Result](title: str) -> Callable[[Callable[Options, Result]], Callable[Options, Result]]:
    """`working` as a decorator. Its frame is in this package, so a notice still points at the user's own line."""

    def decorate(function: Callable[Options, Result]) -> Callable[Options, Result]:
        @functools.wraps(function)
        def watched(*arguments: Options.args, **options: Options.kwargs) -> Result:
            with working(title):
                return function(*arguments, **options)

        return watched

    return decorate


def counted[Item](items: Collection[Item], noun: str) -> Iterator[Item]:
    """The items, while the line says which of them is reached. It adds to a block of `working`, which cleans up."""
    if not (_lines and len(items) > 1 and _is_watched()):
        yield from items
        return
    steps = _lines[0].steps
    place = len(steps)
    for number, item in enumerate(items, 1):
        steps[place:] = [f"{noun} {number:,} of {len(items):,}"]
        yield item
    del steps[place:]


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Leave the screen to other output."""
    lines = list(_lines)
    for line in lines:
        line.pauses += 1
        line.erase()
    try:
        yield
    finally:
        for line in lines:
            line.pauses -= 1
