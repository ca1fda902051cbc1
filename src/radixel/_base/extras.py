"""Import of optional dependencies."""

from importlib import import_module
from typing import Any

from radixel._base.errors import InputError


def import_optional(module_name: str, extra: str) -> Any:
    """Import a module, or raise an InputError that names the package `extra` that provides it."""
    try:
        return import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"The optional dependency {module_name} is required but could not be imported "
            f'({error}). In the radixel source directory, run: pip install ".[{extra}]"'
        ) from None
