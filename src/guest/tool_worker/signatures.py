"""Describes a module's functions as tools, from their annotations and docstrings."""

from __future__ import annotations

import collections.abc
import inspect
import re
import types
import typing
from typing import Any, Callable

from airlock.values import encode

CONTEXT_PARAMETER = "ctx"

TYPE_NAMES: dict[object, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    bytes: "bytes",
    list: "array",
    tuple: "array",
    dict: "object",
    collections.abc.Sequence: "array",
    collections.abc.Mapping: "object",
}
UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))

# "name: text" and "name (type): text" on an indented line, or ":param name: text".
DOCUMENTED_PARAMETER = re.compile(r"^(?:[ \t]+|:param (?:\w+ )?)(\w+)(?: \([^)]*\))?: +(.+)$", re.MULTILINE)
PARAMETER_SECTION = re.compile(r"^(?:Args:|Arguments:|Parameters:|:param )", re.MULTILINE)


def find_tools(module: types.ModuleType) -> dict[str, Callable[..., Any]]:
    """What `__all__` names, or else the public functions that the module itself defines."""
    listed = getattr(module, "__all__", None)
    return {
        name: value
        for name, value in vars(module).items()
        if callable(value)
        and inspect.isfunction(inspect.unwrap(value))
        and (name in listed if listed is not None else value.__module__ == module.__name__)
        and not name.startswith("_")
    }


def describe_type(annotation: object) -> dict[str, object]:
    """What has no counterpart is "any", and is left for the function to check."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        notes = [note for note in arguments[1:] if isinstance(note, str)]
        return describe_type(arguments[0]) | ({"description": notes[0]} if notes else {})
    if origin in UNIONS:
        others = [member for member in arguments if member is not type(None)]
        return describe_type(others[0]) | {"nullable": True} if len(others) == 1 else {"type": "any"}
    if origin is typing.Literal and all(isinstance(choice, (str, int)) for choice in arguments):
        kinds = {type(choice) for choice in arguments}
        return describe_type(kinds.pop() if len(kinds) == 1 else Any) | {"enum": list(arguments)}
    kind = origin or annotation
    described: dict[str, object] = {"type": TYPE_NAMES.get(kind, "any") if isinstance(kind, type) else "any"}
    if origin in (list, collections.abc.Sequence) and arguments:
        item = describe_type(arguments[0])
        if item["type"] != "any" and "nullable" not in item:
            described["items"] = item["type"]
    return described


def resolve(annotation: object, function: Callable[..., Any]) -> object:
    """One at a time, so that a name imported only for type checkers costs only its own parameter."""
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, inspect.unwrap(function).__globals__)
    except Exception:
        return Any


def describe_parameter(parameter: inspect.Parameter, function: Callable[..., Any]) -> dict[str, object]:
    described = describe_type(resolve(parameter.annotation, function))
    if parameter.default is parameter.empty:
        return described | {"required": True}
    try:
        encode(parameter.default)
    except (TypeError, ValueError):
        return described
    return described | {"default": parameter.default}


def describe(function: Callable[..., Any]) -> dict[str, object]:
    documentation = inspect.getdoc(function) or ""
    notes = dict(DOCUMENTED_PARAMETER.findall(documentation))
    params: dict[str, object] = {}
    takes_others = False
    for name, parameter in inspect.signature(function).parameters.items():
        takes_others = takes_others or parameter.kind is parameter.VAR_KEYWORD
        if name != CONTEXT_PARAMETER and parameter.kind not in (
            parameter.VAR_KEYWORD,
            parameter.VAR_POSITIONAL,
        ):
            note: dict[str, object] = {"description": notes[name]} if name in notes else {}
            params[name] = note | describe_parameter(parameter, function)
    description = PARAMETER_SECTION.split(documentation)[0].strip()
    described: dict[str, object] = {"params": params, "open_params": takes_others}
    return described | ({"description": description} if description else {})


def bind(function: Callable[..., Any], given: dict[str, object], context: object) -> Callable[[], Any]:
    """The call, ready to be made. A program can never supply the context."""
    parameters = inspect.signature(function).parameters
    keywords = given | ({CONTEXT_PARAMETER: context} if CONTEXT_PARAMETER in parameters else {})
    positional = [
        keywords.pop(name, parameter.default)
        for name, parameter in parameters.items()
        if parameter.kind is parameter.POSITIONAL_ONLY
    ]
    return lambda: function(*positional, **keywords)
