"""How the library says that something is doubtful, or cannot be done."""

import warnings
from pathlib import Path

_PACKAGE = str(Path(__file__).parent.parent)


class Notice(UserWarning):
    """Something about the data or the fit that could change how far a result is trusted."""


class NotSupportedError(ValueError):
    """This model cannot do what was asked. The message names one that can."""


def notify(message: str) -> None:
    """Warn, pointing at the caller's own line."""
    warnings.warn(message, Notice, skip_file_prefixes=(_PACKAGE,))
