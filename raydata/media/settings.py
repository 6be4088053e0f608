"""Some libraries have only global settings. raydata changes one for a moment, and puts it back."""

import functools
import threading
from collections.abc import Callable
from typing import Any, Self


class TemporarySetting:
    """This context manager holds a setting at `value` while any thread is inside it."""

    def __init__(self, get: Callable[[], Any], set: Callable[[Any], None], value: Any) -> None:
        self._get, self._set, self._value = get, set, value
        self._lock, self._users = threading.Lock(), 0
        self._before: Any = None

    @classmethod
    def of(cls, module: object, name: str, value: Any) -> Self:
        """Make one for a setting that is a module's variable."""
        get, set = (functools.partial(access, module, name) for access in (getattr, setattr))
        return cls(get, set, value)

    def users_value(self) -> Any:
        """Return the setting as it is outside this context."""
        with self._lock:
            return self._before if self._users else self._get()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = self._get()
                self._set(self._value)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._set(self._before)
