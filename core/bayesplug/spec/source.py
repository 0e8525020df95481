"""A Spec from a file or a dict, and the way back from an error to its line."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bayesplug.errors import BayesplugError, Key, SpecError
from bayesplug.spec.document import MAX_BYTES, read_document
from bayesplug.spec.explanation import explain
from bayesplug.spec.schema import Data, FromFit, Part, Spec

__all__ = ["explain", "get_spec_path", "load_spec", "located"]


def load_spec(source: Spec | Mapping[str, Any] | str | os.PathLike[str]) -> Spec:
    """Validate a spec. A file's data paths are taken from its own folder, and a dict's from the working one."""
    if isinstance(source, Spec):
        return source
    if isinstance(source, Mapping):
        return _validate(source, Path.cwd())
    if not isinstance(source, str | os.PathLike):
        raise SpecError(f"a spec is a path, a dict or a Spec, but this is a {type(source).__name__}.")
    path = Path(os.path.expanduser(source))
    content, lines = read_document(_text(path), path.name)
    with _placed(path.name, lines):
        if content is None:
            raise SpecError("the file is empty. Give at least a model, or a response and a family.")
        if not isinstance(content, dict):
            raise SpecError(f"a spec is made of keys with values, such as `model: emax`, not {content!r:.60}.")
        spec = _validate(content, path.absolute().parent)
    spec._file = str(path.absolute())
    spec._lines = lines
    return spec


def get_spec_path(spec: Spec) -> Path | None:
    """Return the file that `spec` was loaded from, or None if it was built in Python."""
    return Path(spec._file) if spec._file else None


@contextmanager
def located(spec: Spec) -> Iterator[None]:
    """Give an error from the block the file and line of its key, unless it has a place already."""
    with _placed(os.path.basename(spec._file), spec._lines):
        yield


@contextmanager
def _placed(file: str, lines: Mapping[Key, int]) -> Iterator[None]:
    try:
        yield
    except BayesplugError as error:
        if file and not error.place:
            prefixes = (error.key[:n] for n in range(len(error.key), 0, -1))
            error.place = next((f"{file}:{lines[key]}" for key in prefixes if key in lines), file)
        raise


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            message = f"a spec can have at most {MAX_BYTES:,} bytes. Put its table in a file, named by data.path."
            raise SpecError(message, place=path.name)
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SpecError("this is not UTF-8 text. Save the spec as UTF-8.", place=f"{path.name}:{line}") from None
    except (OSError, ValueError) as error:
        raise SpecError(f"can't open the spec {path}: {getattr(error, 'strerror', error)}. Check its path.") from None
    text = text.replace("\u00a0", " ")  # Text copied from a web page has no-break spaces, which look like any other.
    # JSON may be indented with tabs, and can't hold one inside a string.
    return text.replace("\t", " ") if path.suffix.lower() == ".json" else text


def _validate(content: Mapping[str, Any], folder: Path) -> Spec:
    try:
        spec = Spec.model_validate(_without_empty_sections(content))
    except ValidationError as error:
        raise explain(error, Spec) from None

    def placed[T: (Data, FromFit)](part: T) -> T:
        if part.path is None:
            return part
        return part.model_copy(update={"path": os.path.join(folder, os.path.expanduser(part.path))})

    def with_paths[T: (Spec, Part)](owner: T) -> T:
        data = placed(owner.data)
        if data.from_fit:
            data = data.model_copy(update={"from_fit": {name: placed(part) for name, part in data.from_fit.items()}})
        return owner if data is owner.data else owner.model_copy(update={"data": data})

    if spec.responses:
        spec = spec.model_copy(update={"responses": {name: with_paths(part) for name, part in spec.responses.items()}})
    return with_paths(spec)


def _without_empty_sections(content: Mapping[str, Any]) -> dict[str, Any]:
    """A heading whose lines have all been commented out is as good as absent."""
    return {key: value for key, value in content.items() if value is not None or key not in Spec.model_fields}
