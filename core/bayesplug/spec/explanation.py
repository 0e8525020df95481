"""Pydantic's list of complaints as one message, at the key that the user typed."""

import reprlib
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from bayesplug.errors import Key, SpecError, suggest

_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "tuple": "a list",
    "dict": "keys with values",
    "model": "keys with values",
}
_SHORT = reprlib.Repr(maxstring=70, maxother=70, maxlevel=2)


@dataclass(frozen=True)
class _Complaint:
    key: Key
    owner: type[BaseModel]
    details: ErrorDetails

    @property
    def expected(self) -> str | None:
        """What was wanted, if the complaint is of the wrong kind of value."""
        kind, _, fault = self.details["type"].partition("_")
        return _EXPECTED.get(kind) if fault in ("type", "parsing", "from_float") else None


def explain(error: ValidationError, model_class: type[BaseModel], prefix: Key = ()) -> SpecError:
    """The most telling complaint from validating `model_class`, which stands at `prefix` in the spec."""
    complaints = [_trace(details, model_class) for details in error.errors(include_url=False)]
    # A misspelt key comes first, as it is often why another is missing.
    first = next((c for c in complaints if c.details["type"] == "extra_forbidden"), complaints[0])
    # Every branch of a union complains. The one that got furthest is the one that the user meant.
    rivals = [c for c in complaints if c.key[: len(first.key)] == first.key]
    best = max(rivals, key=lambda c: (len(c.key), c.expected is None))
    return SpecError(_message(best, [c for c in rivals if c.key == best.key]), (*prefix, *best.key))


def _message(complaint: _Complaint, rivals: list[_Complaint]) -> str:
    details, found = complaint.details, complaint.details["input"]
    match details["type"]:
        case "extra_forbidden" | "invalid_key":
            return f"there is no such key.{_nearest_key(str(complaint.key[-1]), complaint.owner)}"
        case "missing":
            return "this key is required. Add it."
        case "value_error" | "assertion_error":
            return f"{str(details['ctx']['error']).rstrip('.')}."
    shown = "nothing" if found is None else _SHORT.repr(found)
    if complaint.expected is None:
        return f"{details['msg'].replace('Input', 'this', 1)}, but found {shown}."
    wanted = list(dict.fromkeys(c.expected for c in rivals if c.expected))
    hint = ""
    if wanted == ["text"] and isinstance(found, dict) and isinstance(complaint.key[-1], int):
        hint = " YAML reads ': ' as a key and its value. Write `name = expression`, and a:b with no space."
    elif wanted == ["a list"]:
        hint = " Put each item on a line of its own that starts with '- '."
    elif "text" in wanted and isinstance(found, bool):
        hint = " Put it in quotes."
    return f"expected {' or '.join(wanted)}, but found {shown}.{hint}"


def _nearest_key(name: str, owner: type[BaseModel]) -> str:
    for section, field in owner.model_fields.items():
        for member in _members(field.annotation):
            if _is_model(member) and name in member.model_fields:
                return f" It belongs under {section}."
    return suggest(name, owner.model_fields) or " No keys are taken here."


def _trace(details: ErrorDetails, owner: type[BaseModel]) -> _Complaint:
    """Follow Pydantic's location through the annotations, leaving out its labels for the branches of unions."""
    key: list[str | int] = []
    annotation: Any = owner
    for part in details["loc"]:
        members = _members(annotation)
        if part == "[key]":
            break
        if len(members) > 1:
            named = (m for m in members if getattr(get_origin(m) or m, "__name__", "?") in str(part))
            annotation = next(named, Any)
        elif _is_model(members[0]):
            owner = members[0]
            key.append(str(part))
            annotation = owner.model_fields[str(part)].annotation if part in owner.model_fields else Any
        else:
            key.append(str(part) if get_origin(members[0]) is dict else part)
            annotation = next((arg for arg in reversed(get_args(members[0])) if arg is not ...), Any)
    return _Complaint(tuple(key), owner, details)


def _members(annotation: Any) -> list[Any]:
    """The branches of a union, other than None. Any other type is its own single branch."""
    if isinstance(annotation, TypeAliasType):
        return _members(annotation.__value__)
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for arg in get_args(annotation) if arg is not NoneType for member in _members(arg)]
    return [annotation]


def _is_model(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, BaseModel)
