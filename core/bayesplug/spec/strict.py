"""What all classes of the spec share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

type Expression = Annotated[str, Field(coerce_numbers_to_str=True)]
"""Text in the expression language. A bare number is one too."""


class Strict(BaseModel):
    """Frozen, and refuses unknown keys. The base class for a registry model's options, too."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)
