"""A value that is computed on first access."""

import threading
from collections.abc import Callable
from typing import Any


class Deferred[Value]:
    """A thread-safe lazy value. `compute` is called once, then released, and is never pickled."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute: Callable[[], Value] | None = compute
        self._lock = threading.Lock()

    @staticmethod
    def from_value[T](value: T) -> "Deferred[T]":
        """Wrap a value that is already computed."""
        return Deferred(lambda: value)

    @property
    def value(self) -> Value:
        with self._lock:
            if self._compute is not None:
                self._value, self._compute = self._compute(), None
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred.from_value, (self.value,)
