"""YAML 1.2 or JSON text as plain dicts and lists, with the line of every key."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from bayesplug.errors import Key, SpecError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
"""Counted with aliases written out."""

_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = {"str", "timestamp", "value", "merge"}
_TOO_MANY = f"a spec can have at most {MAX_VALUES:,} values, with its aliases written out. Put a table in a file."
_TOO_DEEP = f"this is nested more than {MAX_DEPTH} levels deep, or holds an alias of itself. Flatten it."


def read_document(text: str, file: str) -> tuple[Any, dict[Key, int]]:
    """The content, and the line of each key and list item. Nothing but dicts, lists and scalars is ever made."""
    yaml = YAML(typ="safe", pure=True)
    yaml.composer.warn_double_anchors = False
    try:
        _check_size(text, file)
        root = yaml.compose(text)
    except RecursionError:
        raise SpecError(_TOO_DEEP, place=file) from None
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise SpecError(f"this is not YAML or JSON text: {str(error).splitlines()[0]}.", place=file) from None
    reader = _Reader(yaml, file)
    return (None if root is None else reader.read(root, ())), reader.lines


def _check_size(text: str, file: str) -> None:
    """Refuse at once what the parser would take many seconds to reach the end of."""
    if max(text.count(","), text.count("\n")) > MAX_VALUES:
        raise SpecError(_TOO_MANY, place=file)
    if run := re.search(rf"(?:[\[{{]\s*){{{MAX_DEPTH + 1}}}", text):
        raise SpecError(_TOO_DEEP, place=f"{file}:{text.count('\n', 0, run.start()) + 1}")


def _syntax_error(error: MarkedYAMLError, text: str, file: str) -> SpecError:
    problem, lines = error.problem or "", text.split("\n")
    unclosed = error.context_mark and re.search("flow|quoted|simple key", error.context or "")
    mark = error.context_mark if unclosed else error.problem_mark or error.context_mark
    number = min(mark.line, len(lines) - 1)
    if "'\\t'" in problem or re.match(r" *\t", lines[number]):
        message = "this line has a tab, which YAML doesn't allow here. Use spaces."
    elif "another document" in problem:
        message = "a second document starts here. Keep one spec in each file."
    elif "escape" in problem:
        message = "a backslash starts an escape inside double quotes. Use single quotes, or / in a path."
    else:
        message = (
            f"can't read {lines[number].strip()[:60]!r}: {problem}. Check the indentation and the brackets, put a "
            "space after each key's colon, and put 'single quotes' round text that holds ': ', starts with one of "
            '* ` " % @ [, or has a bracket and stands inside {braces}.'
        )
    return SpecError(message, place=f"{file}:{number + 1}")


class _Reader:
    def __init__(self, yaml: YAML, file: str) -> None:
        self.yaml, self.file, self.count, self.length = yaml, file, 0, 0
        self.lines: dict[Key, int] = {}

    def error(self, message: str, node: Node, key: Key) -> SpecError:
        return SpecError(message, key, f"{self.file}:{node.start_mark.line + 1}")

    def read(self, node: Node, key: Key, in_brackets: bool = False) -> Any:
        self.count += 1
        if self.count > MAX_VALUES:
            raise self.error(_TOO_MANY, node, key[:1])
        self.length += len(node.value)
        if self.length > MAX_BYTES:
            raise self.error(f"with its aliases written out, this has over {MAX_BYTES:,} characters.", node, key[:1])
        if len(key) > MAX_DEPTH:
            raise self.error(_TOO_DEEP, node, key[:1])
        tag = str(node.tag).removeprefix(_STANDARD)
        if isinstance(node, MappingNode) and tag == "map":
            return self.mapping(node, key)
        if isinstance(node, SequenceNode) and tag == "seq":
            self.lines.update({(*key, i): item.start_mark.line + 1 for i, item in enumerate(node.value)})
            return [self.read(item, (*key, i), bool(node.flow_style)) for i, item in enumerate(node.value)]
        if not isinstance(node.value, str) or tag not in _TEXT_TAGS | {"null", "bool", "int", "float"}:
            raise self.error(f"a spec can't use the YAML tag {tag}. Write `not x` for a negation.", node, key)
        if in_brackets and not getattr(node, "style", None) and node.value.count("(") > node.value.count(")"):
            message = f"{node.value!r} was cut at its comma, as it stands inside braces or square brackets."
            raise self.error(f"{message} Put it in quotes, or on a line of its own.", node, key)
        # 007 is a label, and would lose its zeros as a number.
        if tag in _TEXT_TAGS or re.fullmatch(r"0\d+|\d+(_\d+)+|0[xob]\w+", node.value):
            return node.value
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self.error(f"{node.value[:40]!r} can't be read as {tag}. Put it in quotes.", node, key) from None

    def mapping(self, node: MappingNode, key: Key) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        seen: dict[Any, int] = {}
        for name_node, value_node in node.value:
            if not isinstance(name_node.value, str):
                raise self.error("a key must be plain text. Put it in quotes.", name_node, key)
            name = self.read(name_node, key, bool(node.flow_style))
            path = (*key, name_node.value)
            if node.flow_style and value_node.value == "" and not value_node.style:
                message = f"{name_node.value!r} has no value. Inside braces a comma ends a value, so quote a value"
                raise self.error(f"{message} that has one. Put a space after a colon; null is a blank.", name_node, key)
            if name in seen:
                raise self.error(f"this key is also on line {seen[name]}. Keep only one.", name_node, path)
            seen[name] = self.lines[path] = name_node.start_mark.line + 1
            value = self.read(value_node, path, bool(node.flow_style))
            if name_node.tag != f"{_STANDARD}merge":
                own[name] = value
                continue
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise self.error("<< takes a mapping, or a list of mappings.", name_node, key)
                merged = part | merged
        return merged | own
