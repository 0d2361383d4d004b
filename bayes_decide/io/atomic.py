"""Writing a file whole or not at all."""

import contextlib
import errno
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from bayes_decide.core.types import PathLike

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A new file beside `path` that takes its place once the block has succeeded. A failure to write names `path`."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        yield Path(path)
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder of {path} does not exist. Create it first.")
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with _unwinding():
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
    except OSError as error:
        # The block may also read files, and an error about one of those already names its culprit.
        if error.errno is None or (error.errno not in _NO_ROOM and draft.name not in str(error)):
            raise
        outcome = "the old file is unchanged" if target.exists() else "no file was made"
        remedy = "Free some space, or write to another disk" if error.errno in _NO_ROOM else "Write to another place"
        reason = f"Could not be written ({os.strerror(error.errno)}), so {outcome}. {remedy}"
        raise OSError(error.errno, reason, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):  # there may be no draft, and a read-only disk refuses even to look
            draft.unlink()


@contextlib.contextmanager
def _unwinding() -> Iterator[None]:
    """A signal that would end the process on the spot ends it by an exception, so that there is time to tidy up."""
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    fatal = [number for number in _ENDING if is_main and signal.getsignal(number) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
