"""Atomic writing of a set of files: a failure or an interrupt leaves the existing files intact."""

import os
import secrets
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from radixel._base.errors import InputError
from radixel._base.threads import map_in_parallel

type Writer = Callable[[IO[bytes]], object]


def validate_output_paths(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise InputError if an output path is an input file or cannot be written.

    Call this before the computation, so that a bad path fails early.
    """
    existing_inputs = [path for path in input_paths if path.exists()]
    for path in output_paths:
        if path.exists() and any(path.samefile(input_path) for input_path in existing_inputs):
            raise InputError(
                f"Output path {path} is an input file and would be overwritten. Choose another -o."
            )
        if path.exists() and not path.is_file():
            raise InputError(f"Output path {path} is not a regular file. Choose another -o.")
        ancestor = next(parent for parent in path.absolute().parents if parent.exists())
        if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
            raise InputError(f"{ancestor} is not a writable directory. Choose another -o.")


def write_files_atomically(writers: Mapping[Path, Writer]) -> None:
    """Write every file to a temporary path, then replace either all the targets or none.

    The writers may run concurrently. A replaced file keeps its permissions.
    """
    writer_by_target = {path.resolve(): writer for path, writer in writers.items()}
    temporary_paths = {
        target: target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
        for target in writer_by_target
    }

    def write_temporary_file(target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with temporary_paths[target].open("xb") as stream:
            writer_by_target[target](stream)
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            temporary_paths[target].chmod(target.stat().st_mode)

    try:
        map_in_parallel(write_temporary_file, [*writer_by_target])
        with _ignore_sigint():
            _replace_targets(temporary_paths)
    finally:
        for temporary_path in filter(Path.exists, temporary_paths.values()):
            temporary_path.unlink()


def _replace_targets(temporary_paths: Mapping[Path, Path]) -> None:
    """Rename each temporary file (a value) to its target (the key), rolling back on failure.

    Any rename can fail: Windows cannot replace a file that a program such as Excel has open.
    """
    backup_paths = []
    with ExitStack() as rollback:
        for position, (target, temporary_path) in enumerate(temporary_paths.items(), 1):
            try:
                # The last target needs no backup, because no later rename can fail.
                if target.exists() and position < len(temporary_paths):
                    backup_paths.append(target.replace(temporary_path.with_suffix(".old")))
                    rollback.callback(backup_paths[-1].replace, target)
                is_new = not target.exists()
                temporary_path.replace(target)
            except PermissionError as error:
                raise PermissionError(
                    f"{target} cannot be replaced ({error.strerror}). If the file is open in "
                    "another program, close it"
                ) from error
            if is_new:
                rollback.callback(target.unlink)
        rollback.pop_all()
    for backup_path in backup_paths:
        with suppress(OSError):  # The write has succeeded even if a backup cannot be deleted.
            backup_path.unlink()


@contextmanager
def _ignore_sigint() -> Iterator[None]:
    """Ignore Ctrl-C inside the block. Only the main thread receives it or can set a handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
