"""How the library says that something is doubtful, or cannot be done."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = str(Path(__file__).parent.parent)


class Notice(UserWarning):
    """Something about the data or the fit that could change how far a result is trusted."""


class NotSupportedError(ValueError):
    """This model cannot do what was asked. The message names one that can."""


@contextlib.contextmanager
def recorded_notices() -> Iterator[list[str]]:
    """A list that gets the block's notices at its end, in place of the user. Other warnings are dropped."""
    notices: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Notice)
        yield notices
    notices += dict.fromkeys(str(own.message) for own in caught if own.category is Notice)


def notify(message: str) -> None:
    """Warn, pointing at the caller's own line."""
    warnings.warn(message, Notice, skip_file_prefixes=(_PACKAGE,))
