"""The spec's Pydantic classes. Docstrings of fields become the descriptions in the JSON Schema."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, PrivateAttr, model_validator

from bayesplug.errors import Key
from bayesplug.spec.family import Family
from bayesplug.spec.strict import Expression, Strict

type Cell = str | bool | int | float | None
type Name = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]

ROW = "row"
"""The value of a response's `subject` and `selection_unit` that stands for each row by itself."""


class FromFit(Strict):
    """A column that holds a saved fit's summary for each patient, joined by id."""

    path: str
    """The saved fit, relative to the spec."""
    value: Expression
    """A name or an expression that has a value for each patient, such as log(kg)."""
    summary: Literal["mean", "median", "sd"] = "mean"
    id: Name | None = None
    """This table's column of ids. By default it has the name of the fit's grouping."""
    group: Name | None = None
    """The fit's grouping. By default, the one that the value varies by."""
    allow_unsound: bool = False
    """Accept a fit that is approximate or has not converged. The result is marked."""


class Data(Strict):
    """A table and the steps that prepare it, in this order: columns, recode, from_fit, derive, where, missing."""

    path: str | None = None
    """The file, relative to the spec."""
    sheet: Name | list[Name] | None = None
    """The workbook's sheet, or a list of sheets to stack."""
    header_row: int | None = Field(default=None, ge=1)
    """The row that holds the column names. By default the first that looks as if it does."""
    separator: str | None = Field(default=None, pattern=r'^[^"\r\n]$')
    """The character between the cells of a text file. By default a comma, semicolon, tab or bar, as found."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where a number such as 1,234 could be read in two ways."""
    encoding: str | None = None
    """The encoding of a text or SAS file, such as cp1252. By default UTF-8."""
    date_format: str | None = None
    """How dates are written, such as "%d/%m/%Y". Needed only where day and month can't be told apart."""
    values: dict[Name, list[Cell]] | None = None
    """A small table given inline, by column."""
    columns: dict[Name, Name] = {}
    """The name used in the spec, and the name in the file. Other columns keep theirs."""
    recode: dict[Name, dict[Cell, Cell]] = {}
    """For a column, values to replace. null makes a value missing."""
    from_fit: dict[Name, FromFit] = {}
    """New columns, each a summary for each patient from a saved fit."""
    derive: dict[Name, Expression] = {}
    """New columns, as expressions of the others."""
    where: Expression | None = None
    """Keep only the rows for which this is true."""
    missing: Literal["error", "drop"] = "error"
    """What to do with rows that lack a value in a column in use."""
    levels: dict[Name, list[Cell]] = {}
    """Make a column categorical, with these levels in this order. The first is the reference."""


class Bounds(Strict):
    lower: Expression | None = None
    upper: Expression | None = None


class Response(Strict):
    """What was observed. Each entry is a column, or an expression of columns."""

    value: Expression | None = None
    event: Expression | None = None
    """1 where the value is an event time, 0 where it is right-censored."""
    censored: Expression | None = None
    """0 where the value was observed, and a positive code, as in ADaM, where the response is above it."""
    left_censored: Expression | None = None
    """1 where the response is only known to be at most the value, such as a limit of quantification, else 0."""
    lower: Expression | None = None
    """In place of value: the response lies above this. Blank for left censoring."""
    upper: Expression | None = None
    """In place of value: the response is at most this. Blank for right censoring."""
    entry: Expression | None = None
    """Delayed entry: the row is in the data only because its time exceeds this."""
    truncate: Bounds | None = None
    """The row is in the data only because its response lies within these bounds, ends included."""
    weights: Expression | None = None
    """How many times the row counts."""
    trials: Expression | None = None
    """The number of trials of a binomial response."""
    clock: Name | None = None
    """For a time to an event, the name that the running time has in the structure and in the other tables."""
    subject: Name | None = None
    """The column of subject ids, which tells start-stop rows from delayed entry. "row" if each row is a subject."""
    selection_unit: Name | None = None
    """The grouping that is in the data only because all of its subjects entered. "row" conditions on all effects."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        interval = self.lower is not None or self.upper is not None
        if interval and (self.lower is None or self.upper is None):
            raise ValueError("lower and upper go together; leave a cell blank for an open end")
        if interval == (self.value is not None):
            raise ValueError("give either value, or lower and upper")
        if sum([self.event is not None, self.censored is not None, interval]) > 1:
            raise ValueError("give only one of event, censored, and lower with upper")
        if interval and self.left_censored is not None:
            raise ValueError("left_censored needs value; with lower and upper, leave lower blank instead")
        if self.selection_unit and self.entry is None and self.truncate is None:
            raise ValueError("selection_unit needs entry or truncate")
        return self


def _column_as_response(given: Any) -> Any:
    return {"value": given} if isinstance(given, str) else given


type ResponseOrColumn = Annotated[Response, BeforeValidator(_column_as_response, Response | str)]


class Part(Strict):
    """One of several responses. Its name stands before those of its family's parameters, as in tumour.mu."""

    data: Data = Data()
    response: ResponseOrColumn | None = None
    family: str | Family | None = None
    """A registered family's name, or a family written out."""


class Matching(Strict):
    """What to do where the tables of several responses disagree about a patient."""

    unmatched: Literal["error", "keep", "drop"] | None = None
    """A patient who is in one table and not in another. By default an error if one is of event times, else kept."""
    late: Literal["error", "keep", "drop"] = "error"
    """A measurement after the patient's event or censoring."""
    repeated: Literal["error", "keep"] = "error"
    """Several event times for one patient. Rows that follow on from each other, by `entry`, count as one."""


class Sampler(Strict):
    """Settings of the sampler. One that is given here is never changed; the rest may be, to reach a sound fit."""

    chains: int = Field(default=4, ge=1, le=64)
    draws: int | None = Field(default=None, ge=4, le=1_000_000)
    """Kept draws a chain. By default 1,000, and more if the fit needs them."""
    warmup: int | None = Field(default=None, ge=0, le=1_000_000)
    seed: int = Field(default=1, ge=0, lt=2**63)
    cores: int | None = Field(default=None, ge=1)
    """Chains run at once. By default, one for each core. The draws don't depend on it."""
    target_accept: float | None = Field(default=None, gt=0, lt=1)
    max_tree_depth: int | None = Field(default=None, ge=1, le=15)
    algorithm: Literal["auto", "nuts"] = "auto"
    """With auto, a backend may run static HMC on a large model. With nuts, it always runs the engine's own NUTS."""
    tune_geometry: bool = True
    """Whether the model is rewritten, exactly, into a form that is easier to sample."""


class Spec(Strict):
    """One Bayesian model, with its data and its settings."""

    model: str | None = None
    """A registry model, which supplies whatever the rest of the spec leaves out."""
    options: dict[str, Any] = {}
    """The registry model's options."""
    data: Data = Data()
    response: ResponseOrColumn | None = None
    family: str | Family | None = None
    """A registered family's name, or a family written out."""
    responses: dict[str, Part] = {}
    """Several responses by name, each with its own table and family, in place of data, response and family."""
    matching: Matching = Matching()
    structure: list[str] = []
    """Lines of the form `name = expression` or `link(name) ~ formula`, in any order."""
    priors: dict[str, Expression] = {}
    """A distribution for each parameter or wildcard. A bare number fixes the parameter."""
    inits: dict[str, FiniteFloat | list[FiniteFloat]] = {}
    """Starting values. A list gives one for each chain."""
    derived: dict[str, Expression] = {}
    """Quantities to compute from the draws."""
    prior_only: bool = False
    """Leave the likelihood out, and sample the prior."""
    sampler: Sampler = Sampler()

    _file: str = PrivateAttr("")
    _lines: dict[Key, int] = PrivateAttr(default_factory=dict)
