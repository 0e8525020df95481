"""What every layer reports."""

from dataclasses import dataclass
from typing import Literal

type Layer = Literal["density", "posterior", "truth"]


@dataclass(frozen=True)
class Check:
    """One fact that was tested. `backend` is None if it concerns core, and `detail` says what was found."""

    layer: Layer
    subject: str
    backend: str | None
    passed: bool
    detail: str

    def __str__(self) -> str:
        return f"{self.layer} layer, {self.backend or 'core'}, {self.subject}: {self.detail}"
