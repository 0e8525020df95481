"""A page as an HTML file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from bayesplug.errors import StorageError
from bayesplug.filesystem.permissions import InputFile
from bayesplug.results.destination import OutputKind, Where, check_writable, replacing
from bayesplug.results.input_files import collect_model_inputs
from bayesplug.results.page import Page, as_document
from bayesplug.results.redaction import Redactor

if TYPE_CHECKING:
    from bayesplug.model.model import Model


@dataclass(frozen=True)
class PageSource:
    """What a result needs from its model to be saved without patient ids. The default is for a result with no data."""

    input_files: tuple[InputFile, ...] = ()
    redactor: Redactor = field(default_factory=Redactor)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        return cls(collect_model_inputs(model), Redactor.from_model(model, model.remarks))


class DocumentKind:
    """HTML pages whose titles start with `title_prefix`. `description` names them in errors."""

    def __init__(self, description: str, title_prefix: str) -> None:
        self._title_prefix = title_prefix
        self._output_kind = OutputKind(description, self._matches_file)

    def check_output(
        self, path: Where, input_files: Sequence[InputFile] = (), other_inputs: Sequence[Where | None] = ()
    ) -> None:
        """Raise StorageError unless a page can be written to `path`. The inputs are as in `check_writable`."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise StorageError(f"{path} would hold a web page. Give it a name that ends in .html.")
        check_writable(path, self._output_kind, input_files, other_inputs)

    def write_page(self, path: Where, page: Page, input_files: Sequence[InputFile], subject: str = "") -> Path:
        """Write `page`, made from `input_files`, to `path`. `subject` completes the title."""
        content = as_document(self._title_prefix + subject, page).encode(errors="backslashreplace")
        with replacing(path, self._output_kind, input_files) as file:
            file.write(content)
        return Path(path)

    def _matches_file(self, path: Path) -> bool:
        expected_start = as_document(self._title_prefix, []).partition("</title>")[0]
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(len(expected_start)) == expected_start
