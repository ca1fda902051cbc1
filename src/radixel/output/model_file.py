"""Model files: ZIP archives of one JSON document and NumPy arrays.

`docs/model-files.md` specifies the format.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from radixel._base.errors import InputError
from radixel.output.format1 import migrate_format_1
from radixel.output.model_format.document import (
    ModelArtifact,
    deserialize_artifact,
    serialize_artifact,
)

FORMAT_VERSION = 3
_DOCUMENT_MEMBER = "model.json"
_CHECKSUM_MEMBER = "sha256"
_MAX_COMPRESSION_RATIO = 20  # guards against ZIP bombs


def write_model(artifact: ModelArtifact, stream: IO[bytes]) -> None:
    """Write `artifact` to `stream` in the current format."""
    write_document(
        {"format": "radixel", "version": FORMAT_VERSION, **serialize_artifact(artifact)}, stream
    )


def read_model(path: Path) -> ModelArtifact:
    """Read and validate a model file of any supported version. Raise InputError on failure."""
    if not path.is_file():
        raise InputError(f"Model file {path} does not exist.")
    try:
        document = read_document(path)
        for migrate in (migrate_format_1, _migrate_format_2)[document["version"] - 1 :]:
            document = migrate(document)
        return deserialize_artifact(document)
    except _UnsupportedVersionError as error:
        raise InputError(str(error)) from None
    except Exception as error:  # A corrupt file can raise almost any type of exception.
        raise InputError(
            f"{path.name} is not a radixel model file, or is truncated or corrupt ({error}). "
            "Copy the file again, or refit the model."
        ) from None


def _migrate_format_2(document: dict[str, Any]) -> dict[str, Any]:
    """Add the one key that format 3 requires; its other addition is a classifier type."""
    findings = document["findings"]
    return document | {"findings": findings and findings | {"level_stability": None}}


class _UnsupportedVersionError(Exception):
    """A model file whose format version is greater than `FORMAT_VERSION`."""


def write_document(document: Mapping[str, Any], stream: IO[bytes]) -> None:
    """Write `document` as an archive in which each array is a member named after its key path."""
    members: dict[str, bytes] = {}

    def extract_arrays(node: Any, key_path: tuple[str, ...]) -> Any:
        """Add the arrays under `node` to `members`, and return `node` with references to them."""
        if isinstance(node, Mapping):
            return {key: extract_arrays(child, (*key_path, key)) for key, child in node.items()}
        if not isinstance(node, np.ndarray):
            return node
        buffer = io.BytesIO()
        np.save(buffer, np.ascontiguousarray(node), allow_pickle=False)
        member_name = "/".join(key_path) + ".npy"
        members[member_name] = buffer.getvalue()
        return {"array": member_name}

    members[_DOCUMENT_MEMBER] = json.dumps(extract_arrays(document, ())).encode()
    members[_CHECKSUM_MEMBER] = _compute_checksum(members)
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            # A default ZipInfo has a fixed timestamp, which makes the file reproducible.
            archive.writestr(zipfile.ZipInfo(name), content)


def read_document(path: Path) -> dict[str, Any]:
    """Verify the version and checksum of a model file, and return its document with the arrays.

    The document is not migrated to the current format.
    """
    with zipfile.ZipFile(path) as archive:
        uncompressed_size = sum(member.file_size for member in archive.infolist())
        if uncompressed_size > _MAX_COMPRESSION_RATIO * path.stat().st_size:
            raise ValueError(
                f"the uncompressed size, {uncompressed_size:,} bytes, is more than "
                f"{_MAX_COMPRESSION_RATIO} times the file size"
            )
        members = {name: archive.read(name) for name in archive.namelist()}
    raw_document = json.loads(members[_DOCUMENT_MEMBER])
    if (
        raw_document["format"] != "radixel"
        or type(raw_document["version"]) is not int
        or raw_document["version"] < 1
    ):
        raise ValueError("format must be 'radixel' and version must be a positive integer")
    if raw_document["version"] > FORMAT_VERSION:
        raise _UnsupportedVersionError(
            f"{path.name} has format version {raw_document['version']}, but this release supports "
            f"versions up to {FORMAT_VERSION}. Upgrade radixel."
        )
    if members.pop(_CHECKSUM_MEMBER) != _compute_checksum(members):
        raise ValueError("the SHA-256 checksum does not match")

    def load_arrays(node: Any) -> Any:
        """Return `node` with each array reference replaced by the array."""
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return np.load(io.BytesIO(members[node["array"]]), allow_pickle=False)
        return {key: load_arrays(child) for key, child in node.items()}

    document: dict[str, Any] = load_arrays(raw_document)
    return document


def _compute_checksum(members: Mapping[str, bytes]) -> bytes:
    """Return the hex SHA-256 of the name and SHA-256 digest of each member, sorted by name."""
    hasher = hashlib.sha256()
    for name in sorted(members):
        hasher.update(name.encode() + hashlib.sha256(members[name]).digest())
    return hasher.hexdigest().encode()
