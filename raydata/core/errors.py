"""These are the ways in which raydata says no."""

import contextlib
import re
from collections.abc import Iterator

# Unicode keeps these two characters out of all text, so a user's words never hold the mark.
_MARKED_OPTION = re.compile("\ufdd0(\\w+)\ufdd1")
_ACTIONS = ("overwrite", "append", "update", "drop_lost", "replace")
# Reasons for which a download is worth another try.
TRANSIENT = (
    *("dns", "timeout", "connection", "http_408", "http_425", "http_429"),
    *(f"http_{status}" for status in range(500, 600)),
)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def opt(name: str) -> str:
    """Name an option in an error's message, which then spells it as its reader wrote it:
    `shard_size` in Python, and `--shard-size` in the command."""
    return f"\ufdd0{name}\ufdd1"


def _as_argument(marked: re.Match[str]) -> str:
    return marked[1] + ("=True" if marked[1] in _ACTIONS else "")


class RaydataError(Exception):
    """A run or a check failed. The message is written for the user."""

    def __init__(self, *args: object) -> None:
        super().__init__(
            *(_MARKED_OPTION.sub(_as_argument, a) if isinstance(a, str) else a for a in args)
        )
        # The message as it was given, to quote in another error.
        self.template = str(Exception(*args))

    def with_flags(self) -> str:
        """Return the message as the command shows it."""
        return _MARKED_OPTION.sub(lambda marked: flag(marked[1]), self.template)


class UsageError(RaydataError, ValueError):
    """The request is wrong, and nothing was changed."""


class OutageError(RaydataError):
    """Storage or the network failed. No input is to blame, so the run stops and can resume."""


class DamagedError(RaydataError):
    """Stored bytes are not those that were expected: the dataset is damaged, or was replaced."""


class BadInput(Exception):
    """One input cannot be used. It becomes a failure row, and the run goes on."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"

    def named(self, part: str) -> "BadInput":
        """Return this failure as that of one part of its input, such as a picture."""
        return BadInput(self.reason, f"{part}: {self.message}")


@contextlib.contextmanager
def naming(part: str) -> Iterator[None]:
    try:
        yield
    except BadInput as failure:
        raise failure.named(part) from None


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:400] or type(error).__name__


@contextlib.contextmanager
def names_must_be_utf8() -> Iterator[None]:
    """Turn the error that a name in another encoding raises, wherever it is stored, into ours."""
    try:
        yield
    except UnicodeEncodeError as error:
        if not re.fullmatch("[\udc80-\udcff]+", error.object[error.start : error.end]):
            raise
        shown = error.object.encode(errors="surrogateescape").decode(errors="backslashreplace")
        raise UsageError(f"The name {shown:.300} is not UTF-8; use another.") from error
