"""The names that brms gives to a model's parameters, in its draws and in the tables of its `summary`."""

import re
from collections.abc import Iterator
from itertools import permutations, product

from bayesplug.model.groups import groupings_in
from bayesplug.model.model import Model
from bayesplug.spec.resolve import Observed

_RENAMED_CHARACTERS = str.maketrans(
    {"+": "P", "-": "M", "*": "MU", "/": "D", "^": "E", "=": "EQ", "$": "USD"} | dict.fromkeys(" ()[],\"'?")
)
"""What brms's `rename` does to the column names of a design matrix."""
_MAX_PERMUTED_FACTORS = 4
"""R orders an interaction's factors by first appearance in the formula. Every order is tried up to this many."""
_OTHER_BASES = re.compile(r"\b(poly|ns)\(")
"""R scales these bases differently, so the coefficients of the same name are other quantities."""
_FACTOR = re.compile(r"(?:\[.*?\](?=:|$)|[^:])+")
_GROUP_QUANTITY = re.compile(r"(sd|cor|effect)\((.*) \| ([^|]*?)\)(?:\[(.*)\])?")
_POPULATION_NAME = re.compile(r"(b|bs|bsp|bcs|sd|sds|sdgp|cor|rescor)_.*")
_AUXILIARY_NAME = re.compile(r"Intercept([_\[].*)?|disc(_.*)?|(prior|r|z|L|Cor)_.*|log_lik.*")


def is_brms_population_name(name: str) -> bool:
    """Return whether brms uses `name` for a coefficient, or for an sd or a correlation of group effects."""
    return bool(_POPULATION_NAME.fullmatch(name))


def is_brms_auxiliary_name(name: str) -> bool:
    """Return whether `name`, beside brms's `b_` columns, is something other than a reported population parameter."""
    return bool(_AUXILIARY_NAME.fullmatch(name))


class BrmsNames:
    """The names of the parameters of `model`. With `bare`, also the `summary` tables' names, which have no `b_`."""

    def __init__(self, model: Model, bare: bool) -> None:
        self._model = model
        self._coefficient_prefixes = ("b_", "") if bare else ("b_",)
        self._sampled = {name for parameter in model.sampled for name in parameter.names}
        lines = model.resolved.lines
        self._predictors = sorted((name for name, line in lines.items() if line.link), key=len, reverse=True)
        groupings = [grouping for name in self._predictors for grouping in groupings_in(lines[name].tree)]
        self._by_columns = {(grouping.name, grouping.by) for grouping in groupings if grouping.by}

    def list_aliases(self, name: str) -> Iterator[str]:
        """Yield the brms names that could stand for our quantity `name`."""
        if parts := _GROUP_QUANTITY.fullmatch(name):
            yield from self._list_group_aliases(*parts.groups())
        elif name in self._sampled:
            observed = next((each for each in self._model.resolved.observed if name in each.parameters), None)
            columns = self._list_columns(name) if observed is None else self._list_scalar_columns(name, observed)
            yield from map("".join, product(self._coefficient_prefixes, columns))
            if observed is not None:
                yield from filter(None, self._list_prefixes(name))

    def _list_scalar_columns(self, name: str, observed: Observed) -> list[str]:
        """A family's scalar is an intercept only under the identity link. Cutpoints are brms's ordinal intercepts."""
        cuts = observed.family.cuts
        parameter = name.removeprefix(observed.prefix)
        if cuts and cuts.between == "categories" and parameter in (cutpoints := cuts.elements(cuts.parameters[0])):
            index = f"Intercept[{cutpoints.index(parameter) + 1}]"
            return [_join_names(response, index) for response in _list_response_names(observed)]
        return self._list_columns(name) if observed.family.parameters[parameter] == "real" else []

    def _list_group_aliases(self, kind: str, inside: str, group: str, label: str | None) -> Iterator[str]:
        if kind == "effect":
            assert label is not None
            predictor, column = self._split_name(inside)
            level = re.sub(r"\s", ".", label.replace(":", "_") if ":" in group else label)
            for prefix, spelling in product(self._list_prefixes(predictor), _list_spellings(column)):
                yield f"r_{group}{'__' * bool(prefix)}{prefix}[{level},{spelling}]"
        elif kind == "sd":
            suffixes = [f":{by}{label}" for name, by in self._by_columns if name == group] if label else [""]
            for column, suffix in product(self._list_columns(inside), suffixes):
                yield from (f"sd_{group}__{column}{suffix}", f"sd({column}{suffix})")
        else:
            # A column's own name may hold a comma, so each comma is tried as the separator.
            for comma in re.finditer(", ", inside):
                pair = self._list_columns(inside[: comma.start()]), self._list_columns(inside[comma.end() :])
                for first, second in [*product(*pair), *product(*pair[::-1])]:
                    yield from (f"cor_{group}__{first}__{second}", f"cor({first},{second})")

    def _list_columns(self, name: str) -> list[str]:
        """Return the spellings of `ks_age` for our `ks.age`, and of `ks_Intercept` for `ks`."""
        predictor, column = self._split_name(name)
        return [_join_names(*pair) for pair in product(self._list_prefixes(predictor), _list_spellings(column))]

    def _split_name(self, name: str) -> tuple[str, str]:
        for predictor in self._predictors:
            if name.startswith(f"{predictor}."):
                return predictor, name.removeprefix(f"{predictor}.")
            if name == predictor:
                break
        return name, "Intercept"

    def _list_prefixes(self, predictor: str) -> list[str]:
        """Return what brms puts before a column of `predictor`: nothing for `mu`, and otherwise the distributional
        parameter and then the response, or the response and then the nonlinear parameter."""
        prefixes = [predictor]
        for observed in self._model.resolved.observed:
            responses = _list_response_names(observed)
            if not predictor.startswith(observed.prefix):
                prefixes += [_join_names(response, predictor) for response in responses]
                continue
            parameter = predictor.removeprefix(observed.prefix)
            prefixes += [
                _join_names(name, response) for name in self._translate(parameter, observed) for response in responses
            ]
        return list(dict.fromkeys(prefixes))

    def _translate(self, parameter: str, observed: Observed) -> list[str]:
        """Return brms's names for a `parameter` of the response `observed`. The empty one is its `mu`."""
        is_discrete = observed.family.values.discrete
        has_mu = observed.prefix + "mu" in [*observed.parameters, *self._model.resolved.lines]
        if parameter == "mu" or (parameter == "p" and is_discrete and not has_mu):
            return [""]
        return ["phi", "shape"] if parameter == "phi" and is_discrete else [parameter]


def _list_response_names(observed: Observed) -> list[str]:
    """A multivariate model names each response by its column, without dots and underscores."""
    if not observed.name:
        return [""]
    return [re.sub(r"[._]", "", name) for name in (observed.name, observed.response.value) if name]


def _list_spellings(column: str) -> list[str]:
    """Return a design column's name as brms renames it, and as R's `model.matrix` gives it."""
    if _OTHER_BASES.search(column):
        return []
    factors = [re.sub(r"^C\(", "factor(", factor) for factor in _FACTOR.findall(column)]
    if len(factors) > _MAX_PERMUTED_FACTORS:
        spellings = [":".join(factors)]
    else:
        # R appends TRUE to a logical column, which is a number here.
        choices = [[factor] if factor.endswith("]") else [factor, f"{factor}TRUE"] for factor in factors]
        spellings = [":".join(order) for chosen in product(*choices) for order in permutations(chosen)]
    return [name for text in spellings for name in (text.translate(_RENAMED_CHARACTERS), re.sub(r"[\[\]]", "", text))]


def _join_names(*parts: str) -> str:
    return "_".join(filter(None, parts))
