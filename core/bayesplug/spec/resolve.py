"""A spec joined with its registry model and its families, so that it no longer needs any plugin."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from bayesplug.errors import DataError, Key, PluginError, SpecError, at_key, listing, suggest
from bayesplug.language.compiler import CALLABLE, SHORTHANDS
from bayesplug.language.parser import parse_expression, parse_line
from bayesplug.language.summaries import SUMMARIES
from bayesplug.language.syntax import Application, Line, Tree, walk
from bayesplug.spec.family import Family, family_called
from bayesplug.spec.schema import Bounds, Cell, Data, Part, Response, Spec
from bayesplug.spec.source import explain
from bayesplug.spec.strict import Strict

if TYPE_CHECKING:
    from bayesplug.data.table import Table
    from bayesplug.registry.descriptors import RegistryModel
    from bayesplug.registry.registry import Kind, Registry

type Seen = Table | Mapping[str, Table] | None
type Origin = Literal["spec", "model", "family", "default"]
_NUMBER_FUNCTIONS = {*CALLABLE, *SHORTHANDS, *SUMMARIES}
DEFAULT_PRIOR_FAMILIES = ("normal", "student_t", "half_student_t")


@dataclass(frozen=True)
class Entry:
    """A line of structure, a prior or a derived quantity, with who gave it and where."""

    name: str
    tree: Tree
    origin: Origin
    key: Key
    link: str | None = None


@dataclass(frozen=True)
class Observed:
    """A response with its table and family. `prefix` stands before the names of the family's parameters."""

    name: str
    prefix: str
    key: Key
    data: Data
    response: Response
    family: Family
    registered: bool

    @property
    def parameters(self) -> list[str]:
        return [self.prefix + name for name in self.family.parameters]

    @property
    def label(self) -> str:
        """What the terms of its likelihood are called."""
        return self.response.value or self.name or "response"

    @property
    def is_timed(self) -> bool:
        """Whether it is a time to an event."""
        response, support = self.response, self.family.values
        followed = response.event or response.censored or response.entry or response.clock
        return bool(self.family.log_hazard or (followed and support.lower == 0 and not support.discrete))

    @property
    def clocks(self) -> list[str]:
        """The names for the running time. A hazard can't know the time of its own event, so that column is one."""
        return list(dict.fromkeys(filter(None, [self.response.clock, self.response.value]))) if self.is_timed else []


class EffectKind(Strict):
    """What a quantity is, for its region of practical equivalence: a group contrast, or a slope along `per`."""

    kind: Literal["contrast", "slope"]
    per: str | None = None

    @model_validator(mode="after")
    def _check_per(self) -> Self:
        if (self.kind == "slope") != (self.per is not None):
            raise ValueError("a slope, and nothing else, needs `per`, the column that it is along")
        return self


class Resolved(Strict):
    """`spec` is the user's, `base` the registry model's part, and `families` holds each one that they name."""

    spec: Spec
    base: Spec = Spec()
    families: dict[str, Family] = Field(default_factory=dict)
    rows: dict[str, list[Cell]] | None = None
    """A table that the registry model made from the user's, and that is fitted in its place."""
    bounds: dict[str, Bounds] = Field(default_factory=dict)
    """By parameter, the registry model's bounds for a prior of the user's that gives none of its own."""
    remarks: list[str] = Field(default_factory=list)
    """What the registry model has to tell the user."""
    kinds: dict[str, EffectKind] = Field(default_factory=dict)
    """The registry model's contrasts and slopes, among the quantities that no formula accounts for."""

    @cached_property
    def observed(self) -> tuple[Observed, ...]:
        return tuple(self._observed(name, own, base) for name, (own, base) in self.parts.items())

    @cached_property
    def parts(self) -> dict[str, tuple[Spec | Part, Spec | Part]]:
        """For each response, the user's keys and the registry model's. A spec's only response has no name."""
        spec, base = self.spec, self.base
        if not (spec.responses or base.responses):
            if "matching" in spec.model_fields_set:
                raise SpecError("matching is for a spec with several `responses`. Leave it out.", ("matching",))
            return {"": (spec, base)}
        if base.family and not base.responses:
            raise SpecError(f"{spec.model} has one response. Give its table under `data`.", ("responses",))
        names = list(base.responses | spec.responses)
        for key in ("data", "response", "family"):
            if key in spec.model_fields_set:
                example = f"responses: {{{names[0]}: {{{key}: ...}}}}"
                raise SpecError(f"each of {listing(names)} has its own {key}. Write it as {example}.", (key,))
        for name in spec.responses:
            if not name.isidentifier() or name in self.lines:
                fault = "is also defined under structure" if name in self.lines else "is not a plain word"
                raise SpecError(f"the name {name} {fault}. Rename this response.", ("responses", name))
            if base.responses and name not in base.responses and spec.responses[name].family is None:
                message = f"{spec.model} has no response {name}.{suggest(name, base.responses)}"
                raise SpecError(message, ("responses", name))
        return {name: (spec.responses.get(name, Part()), base.responses.get(name, Part())) for name in names}

    def _observed(self, name: str, own: Spec | Part, base: Spec | Part) -> Observed:
        response, family, key = own.response or base.response, own.family or base.family, part_key(name)
        for what, given in (("response", response), ("family", family)):
            if given is None:
                subject = name or "the spec"
                raise SpecError(f"{subject} has no {what}. Give one, or name a registry model under `model`.", key)
        assert response is not None and family is not None
        if base.response and base.response.clock and not response.clock:
            response = response.model_copy(update={"clock": base.response.clock})
        data = base.data.model_copy(update={field: getattr(own.data, field) for field in own.data.model_fields_set})
        written_out = self.families[family] if isinstance(family, str) else family
        return Observed(name, name and f"{name}.", key, data, response, written_out, isinstance(family, str))

    def prefix_of(self, name: str) -> str:
        """That of the response which a name such as tumour.mu belongs to. A shared name has none."""
        head, dot, _ = name.partition(".")
        return head + dot if head and dot and head in self.parts else ""

    def clocks_of(self, block: Observed) -> frozenset[str]:
        """The columns of a response's table that stand for the running time."""
        return frozenset(name for other in ([block] if block.is_timed else self.observed) for name in other.clocks)

    @cached_property
    def model_lines(self) -> dict[str, Entry]:
        """The registry model's own structure."""
        return _lines(self.base, "model")

    @cached_property
    def lines(self) -> dict[str, Entry]:
        """The structure by the name that each line defines. The user's lines replace the model's."""
        return self.model_lines | _lines(self.spec, "spec")

    @cached_property
    def derived(self) -> dict[str, Entry]:
        entries = _entries(self.base.derived, "derived", "model") + _entries(self.spec.derived, "derived", "spec")
        return {entry.name: entry for entry in entries}

    @cached_property
    def priors(self) -> list[Entry]:
        """The user's priors, then the model's, then the families'."""
        found = [self._bounded(entry) for entry in _entries(self.spec.priors, "priors", "spec")]
        found += _entries(self.base.priors, "priors", "model")
        for block in self.observed:
            defaults = {block.prefix + name: text for name, text in block.family.priors.items()}
            found += _entries(defaults, "priors", "family")
        return found

    def _bounded(self, prior: Entry) -> Entry:
        tree = prior.tree
        if prior.name not in self.bounds or not isinstance(tree, Application) or not _is_distribution(tree):
            return prior
        ends = {end: parse_expression(text) for end, text in self.bounds[prior.name] if text is not None}
        return replace(prior, tree=replace(tree, keywords=tuple((ends | dict(tree.keywords)).items())))

    @property
    def distributions(self) -> set[str]:
        """The names that stand for a distribution in a prior."""
        return {"flat", "lkj", *self.families, *(block.family.name for block in self.observed)}

    @property
    def prior_only(self) -> bool:
        return self.spec.prior_only or self.base.prior_only


def part_key(name: str) -> Key:
    return ("responses", name) if name else ()


def _key(origin: Origin, *key: str | int) -> Key:
    return key if origin == "spec" else (origin,)


def _entries(texts: dict[str, str], section: str, origin: Origin) -> list[Entry]:
    entries = []
    for name, text in texts.items():
        with at_key(*(key := _key(origin, section, name))):
            entries.append(Entry(name.replace("`", ""), parse_expression(text), origin, key))
    return entries


def _lines(spec: Spec, origin: Origin) -> dict[str, Entry]:
    lines: dict[str, Entry] = {}
    for position, text in enumerate(spec.structure):
        with at_key(*(key := _key(origin, "structure", position))):
            line: Line = parse_line(text)
            if line.name in lines:
                raise SpecError(f"{line.name} is defined twice. Keep one of its lines.")
        lines[line.name] = Entry(line.name, line.tree, origin, key, line.link)
    return lines


def registry_model(spec: Spec, registry: Registry) -> RegistryModel | None:
    if spec.model is None:
        return None
    with _looking_up(registry, "models", spec.model, ("model",)):
        return registry.model(spec.model)


def resolve(spec: Spec, registry: Registry, table: Seen = None) -> Resolved:
    """`table` is the user's, or one for each response, for a registry model that adapts to it."""
    joined = _with_registry_part(spec, registry, table)
    base = joined.base
    families: dict[str, Family] = {}
    for response, (given, supplied) in joined.parts.items():
        if isinstance(name := given.family or supplied.family, str):
            with _looking_up(registry, "families", name, (*part_key(response), "family")):
                families[name] = family_called(name, registry.family)
    partial = Resolved(spec=spec, base=base, families=families)
    own = {block.family.name: block for block in partial.observed if not block.registered}
    registered = {offer.name for offer in registry.offers("families")}
    for name, key in _distributions_named(partial):
        if name in own and name in registered:
            message = f"{name} is also a registered distribution, which the priors or draws use. Rename this family."
            raise SpecError(message, (*own[name].key, "family", "name"))
        if name not in own:
            with _looking_up(registry, "families", name, key):
                families[name] = registry.family(name)
    return Resolved(**{key: value for key, value in joined if key in joined.model_fields_set}, families=families)


@contextmanager
def _looking_up(registry: Registry, kind: Kind, name: str, key: Key) -> Iterator[None]:
    """A name that no plugin offers is the spec's fault, unless a plugin that might have is broken."""
    try:
        with at_key(*key):
            yield
    except PluginError as error:
        if registry.broken or any(offer.name == name for offer in registry.offers(kind)):
            raise
        raise SpecError(error.message, key) from None


def _distributions_named(resolved: Resolved) -> Iterator[tuple[str, Key]]:
    """Those in default priors, in priors and in `draw(...)`."""
    yield from ((name, ()) for name in DEFAULT_PRIOR_FAMILIES)
    calls = [(entry.tree, entry) for entry in resolved.priors]
    for entry in resolved.derived.values():
        draws = [part for part in walk(entry.tree) if isinstance(part, Application) and part.function == "draw"]
        calls += [(draw.args[0], entry) for draw in draws if draw.args]
    for tree, entry in calls:
        if isinstance(tree, Application) and tree.function not in ("flat", "lkj") and _is_distribution(tree):
            yield tree.function, entry.key


def _is_distribution(tree: Application) -> bool:
    """A prior such as log(2) is a number, which fixes the parameter."""
    is_logistic = tree.function == "logistic" and len(tree.args) + len(tree.keywords) > 1
    return is_logistic or tree.function not in _NUMBER_FUNCTIONS


def _with_registry_part(spec: Spec, registry: Registry, table: Seen) -> Resolved:
    if (model := registry_model(spec, registry)) is None:
        if spec.options:
            raise SpecError("options belong to a registry model. Name one under `model`.", ("options",))
        return Resolved(spec=spec, base=Spec())
    try:
        options = model.options.model_validate(spec.options)
    except ValidationError as error:
        raise explain(error, model.options, ("options",)) from None
    keys = _supplied(model, options, spec, table)
    try:
        extras = {key: keys.pop(key) for key in ("rows", "bounds", "remarks", "kinds") if key in keys}
        return Resolved(spec=spec, base=Spec.model_validate(keys), **extras)
    except ValidationError as error:
        raise PluginError(f"{model.name} supplies a faulty spec: {explain(error, Spec, ())}", ("model",)) from None


def _supplied(model: RegistryModel, options: Strict, spec: Spec, table: Seen) -> dict[str, Any]:
    if model.adapt is None:
        return dict(model.spec(options))
    try:
        return dict(model.adapt(options, spec, table))
    except ValueError as error:
        raise (SpecError if table is None else DataError)(str(error), ("options",)) from error
