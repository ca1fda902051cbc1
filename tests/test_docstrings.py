"""Check that every public callable has a numpydoc docstring with shapes, and no `Any` types."""

import inspect
import re
from importlib import import_module
from typing import Any

import pytest
from numpydoc.validate import validate

import radixel

# An extended summary, See Also and Examples are optional; a summary starts on the first line.
IGNORED_ERROR_CODES = {"ES01", "SA01", "EX01", "GL01"}
ARRAY_WITHOUT_SHAPE_PATTERN = re.compile(
    r"^(?:.* : )?(?:ndarray|array-like)(?!.* of shape).*", re.MULTILINE
)


def iter_public_callables():
    """Yield (qualified name, object) for each public class, function, method and property."""
    for module_name in ("radixel", *(f"radixel.{name}" for name in radixel._SUBMODULES)):
        module = import_module(module_name)
        for name in module.__all__:
            exported = getattr(module, name)
            if callable(exported):
                yield f"{module_name}.{name}", exported
            if not inspect.isclass(exported):
                continue
            for member_name, member in inspect.getmembers(exported):
                function = inspect.unwrap(getattr(member, "fget", member))
                is_in_package = (getattr(function, "__module__", None) or "").startswith("radixel")
                is_public = not member_name.startswith("_")
                if is_in_package and is_public and inspect.isfunction(function):
                    yield f"{module_name}.{name}.{member_name}", function


PUBLIC_CALLABLES = dict(iter_public_callables())


def test_public_callables_include_methods_properties_and_functions():
    assert {
        "radixel.DiscreteClustering.predict_proba",
        "radixel.AdaptiveCompressor.transform",
        "radixel.PositionalCompressor.base_",
        "radixel.plot.scatter",
    } <= PUBLIC_CALLABLES.keys()


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_public_callable_has_valid_docstring_and_annotations(name):
    documented = PUBLIC_CALLABLES[name]
    report = validate(name)
    # A record documents its fields under Attributes, so it needs no Parameters section (PR01).
    is_record = "Attributes" in report["docstring"] and not hasattr(documented, "fit")
    ignored_codes = IGNORED_ERROR_CODES | ({"PR01"} if is_record else set())
    assert [error for error in report["errors"] if error[0] not in ignored_codes] == []
    assert not ARRAY_WITHOUT_SHAPE_PATTERN.findall(report["docstring"])
    function = documented.__init__ if inspect.isclass(documented) else documented
    if documented is not radixel.Table:  # `Table.values` accepts any array container.
        assert Any not in getattr(function, "__annotations__", {}).values()
