"""Terminal output: plain-text messages and progress bars."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from radixel._base import progress
from radixel.cli.precompile import start_background_compilation

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # all except newline

_has_compilation_started = False


def print_message(text: str = "", *, to_stderr: bool = False) -> None:
    """Print `text`, escaping control characters and characters that the stream cannot encode.

    The text may come from an input file, and must not be able to send commands to the terminal.
    """
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    escaped_text = _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
    encodable_text = escaped_text.encode(encoding, "backslashreplace").decode(encoding)
    print(encodable_text, file=stream, flush=True)


@contextmanager
def show_progress(activity: str) -> Iterator[None]:
    """Show progress bars labelled `activity` while the context is active.

    The first JIT compilation in the process prints a notice and starts background compilation.
    """
    from numba.core import event

    class CompilationListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            global _has_compilation_started
            if not _has_compilation_started:
                _has_compilation_started = True
                print_message(
                    "Compiling. This happens once for each type of data...", to_stderr=True
                )
                start_background_compilation()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", CompilationListener()), _show_bars(activity):
        yield


@contextmanager
def _show_bars(activity: str) -> Iterator[None]:
    """Show one bar for `activity` and one for the current step, if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "{task.description}", BarColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:
        display.add_task(activity, total=None)
        step_task = display.add_task("", visible=False)

        def start_task(description: str, n_steps: int) -> progress.StepCallback:
            display.reset(step_task, description=description, total=n_steps, visible=True)
            return lambda: display.advance(step_task)

        with progress.use_listener(start_task):
            yield
