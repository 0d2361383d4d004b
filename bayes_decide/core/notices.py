"""What the library tells its user: notices, refusals, and the checks of simple options."""

import contextlib
import numbers
import warnings
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from pathlib import Path

from bayes_decide.core.progress import paused

type Warn = Callable[[str, type[Warning]], None]
PACKAGE = str(Path(__file__).parent.parent)
_quiet = ContextVar("quiet", default=False)
_relay: ContextVar[Warn | None] = ContextVar("relay", default=None)


class Notice(UserWarning):
    """Something about the data or the fit that could change how far a result is trusted.

    It is a warning, so Python's `warnings` filters can silence it, or turn it into an error.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     clf = bd.BayesClassifier("lda").fit([[1], [2], [3], [9]], ["a", "a", "a", "b"])
    >>> print(caught[0].category.__name__, caught[0].message)
    Notice State 'b' rests on one row, so its spread comes from the prior. Add rows.
    """


class NotSupportedError(ValueError):
    """This model cannot do what was asked. The message names one that can.

    Parameters
    ----------
    reason : str
        Why not, as a sentence.
    remedy : str, optional
        What works instead, if the reason does not say.

    Examples
    --------
    >>> clf = bd.BayesClassifier("kde").fit([[1], [2], [3], [7], [8], [9]], list("aaabbb"))
    >>> try:
    ...     clf.log_evidence()
    ... except bd.NotSupportedError as error:
    ...     print(error)
    A kernel density has no evidence in closed form. Use loo().
    """

    def __init__(self, reason: str = "", remedy: str = "") -> None:
        super().__init__(f"{reason} {remedy}".strip())
        self.reason, self.remedy = reason, remedy


def notify(message: str, *, even_if_quiet: bool = False) -> None:
    """Warn, pointing at the caller's own line."""
    if _quiet.get() and not even_if_quiet:
        return
    if relay := _relay.get():
        relay(message, Notice)
    else:
        with paused():
            warnings.warn(message, Notice, skip_file_prefixes=(PACKAGE,))


@contextlib.contextmanager
def relayed_by(warn: Warn) -> Iterator[None]:
    """Give the block's notices to `warn`. For work in another process, whose own warnings the user never sees."""
    token = _relay.set(warn)
    try:
        yield
    finally:
        _relay.reset(token)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drop the block's notices. For refits and inner models, whose notices would repeat those of the user's own fit."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextlib.contextmanager
def recorded_notices() -> Iterator[list[str]]:
    """A list that gets the block's notices at its end, in place of the user. Other warnings are dropped."""
    notices: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", Notice)
        yield notices
    notices += dict.fromkeys(str(warning.message) for warning in caught if warning.category is Notice)


@contextlib.contextmanager
def overheard() -> Iterator[list[str]]:
    """As `recorded_notices`, but the user then gets them too."""
    with recorded_notices() as notices:
        yield notices
    for message in notices:
        notify(message)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_fraction(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie strictly between 0 and 1, such as 0.9 for 90%; got {value!r}.")


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}.")
