"""Expansion of option dataclasses into individual Typer options."""

from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter, signature
from typing import Annotated, Any, get_args

import typer

from radixel._base.options import Option
from radixel.pipeline.options import RowFilter
from radixel.readers.options import ReadOptions

_OPTION_DATACLASSES = ReadOptions, RowFilter


def make_option(metavar: str, help_text: str, **settings: Any) -> Any:
    """Return a Typer option that takes its name from the annotated parameter."""
    return typer.Option(metavar=metavar, help=help_text, **settings)


def expand_dataclass_options(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function` so that Typer sees the fields of its option dataclasses as parameters.

    Only fields annotated with an `Option` are exposed. The wrapper rebuilds the dataclasses from
    the parsed values before it calls `function`.
    """
    parameters = signature(function).parameters.values()
    dataclass_by_name = {
        parameter.name: parameter.annotation
        for parameter in parameters
        if parameter.annotation in _OPTION_DATACLASSES
    }
    field_parameters = {
        name: _build_field_parameters(option_class)
        for name, option_class in dataclass_by_name.items()
    }

    def wrapper(**arguments: Any) -> None:
        for name, option_class in dataclass_by_name.items():
            values = {field.name: arguments.pop(field.name) for field in field_parameters[name]}
            arguments[name] = option_class(
                **{key: value for key, value in values.items() if value is not None}
            )
        function(**arguments)

    expanded = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for parameter in parameters
        if parameter.name not in dataclass_by_name
    ]
    expanded += [parameter for group in field_parameters.values() for parameter in group]
    wrapper.__signature__ = signature(function).replace(parameters=expanded)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in expanded}
    return wrapper


def _build_field_parameters(option_class: Any) -> list[Parameter]:
    """Return a keyword-only parameter for each dataclass field annotated with an `Option`."""
    parameters = []
    for field in fields(option_class):
        match get_args(field.type):
            case field_type, Option(metavar, help_text, min_value, max_value):
                is_repeatable = field.default == ()
                option_type = list[str] | None if is_repeatable else field_type
                option = make_option(metavar, help_text, min=min_value, max=max_value)
                annotation = Annotated[option_type, option]  # type: ignore[valid-type]
                default = None if is_repeatable else field.default
                parameters.append(
                    Parameter(
                        field.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation
                    )
                )
    return parameters
