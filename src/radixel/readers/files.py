"""File access with transparent decompression, and memory limits for the readers."""

import bz2
import gzip
import lzma
import os
import zipfile
from pathlib import Path
from typing import IO, Any

from radixel._base.errors import InputError
from radixel._base.text import format_list

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bgz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# A larger table is read from disk in chunks, if its format supports that.
MAX_IN_MEMORY_BYTES = 2**30


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a compression suffix such as .gz."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in (*_OPENERS, ".zip") else suffix


def open_bytes(path: Path) -> IO[bytes]:
    """Open `path` as a decompressed binary stream. A ZIP archive must contain exactly one file."""
    if path.suffix.lower() != ".zip":
        stream: IO[bytes] = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
        return stream
    with zipfile.ZipFile(path) as archive:
        member_names = [
            name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name
        ]
        if len(member_names) != 1:
            raise InputError(
                "The archive must contain exactly one table, got "
                f"{format_list(member_names)}. Extract it first."
            )
        return archive.open(member_names[0])


def read_file_bytes(path: Path) -> bytes:
    """Return the decompressed contents of `path`, checking that they fit in memory."""
    with open_bytes(path) as stream:
        if path.suffix.lower() not in (*_OPENERS, ".zip"):
            check_fits_in_memory(2 * path.stat().st_size)
            return stream.read()
        # The decompressed size is unknown in advance, so check it after each chunk.
        chunks = []
        while chunk := stream.read(2**26):
            chunks.append(chunk)
            check_fits_in_memory(3 * 2**26 * len(chunks))
        return b"".join(chunks)


def check_fits_in_memory(n_bytes: float) -> None:
    """Raise InputError if `n_bytes` exceeds physical memory, before any of it is allocated."""
    if not hasattr(os, "sysconf"):
        return
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if n_bytes > physical_bytes:
        raise InputError(
            f"Reading requires {n_bytes / 2**30:,.1f} GiB of memory, but the machine has "
            f"{physical_bytes / 2**30:,.1f} GiB. If the file is not corrupt, convert it to a "
            "format that is read in chunks: .npy, .h5ad, Zarr or PLINK .bed."
        )
