"""Progress reporting for long computations. It does nothing unless a listener is installed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

type StepCallback = Callable[[], None]
type ProgressListener = Callable[[str, int], StepCallback]

_listener: ContextVar[ProgressListener | None] = ContextVar("radixel_progress", default=None)


def start_task(description: str, n_steps: int) -> StepCallback:
    """Start a task, and return a callback to call after each step, from any thread."""
    listener = _listener.get()
    return listener(description, n_steps) if listener else lambda: None


@contextmanager
def use_listener(listener: ProgressListener | None) -> Iterator[None]:
    """Install `listener` within the context. None disables progress reporting."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
