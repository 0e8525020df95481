"""The starting values that a user gave."""

from typing import NoReturn

import numpy as np

from bayesplug.errors import SpecError, at_key, suggest
from bayesplug.graph.node import Node, leaves, ordered
from bayesplug.language.syntax import spelling
from bayesplug.model.correlations import compute_partial_correlations
from bayesplug.model.effect_basis import change_basis
from bayesplug.model.model import Model


class Inits:
    """Keys are those of priors: a name, a term, or a wildcard. The most specific wins."""

    def __init__(self, model: Model, chains: int) -> None:
        self._model, self._chains = model, chains
        self._given: dict[str, tuple[np.ndarray, str]] = {}
        self._of_groups: list[tuple[Node, np.ndarray, str]] = []
        sampled = [quantity.name for quantity in model.quantities if quantity.kind == "parameter"]
        matches = []
        for key, given in (model.resolved.base.inits | model.resolved.spec.inits).items():
            with at_key("inits", key):
                if isinstance(given, list) and len(given) != chains:
                    raise SpecError(f"there are {len(given)} values for {chains} chains. Give one, or one a chain.")
                values, names = np.broadcast_to(given, chains), [name for name in sampled if _covers(key, name)]
                if names:
                    matches.append(("*" in key, len(names), names, values, key))
                elif key in model.resolved.spec.inits:
                    self._of_groups.append((self._group_value(key, sampled), values, key))
        for _, _, names, values, key in sorted(matches, key=lambda match: match[:2], reverse=True):
            self._given |= dict.fromkeys(names, (values, key))

    def hints(self) -> list[dict[Node, np.ndarray]]:
        """The distinct sets of population values, with NaN for those not given."""
        hints = [
            {
                p.node: np.array([self._given[n][0][chain] if n in self._given else np.nan for n in p.names])
                for p in self._model.sampled
            }
            for chain in range(self._chains if self._given else 0)
        ]
        return list({b"".join(x.tobytes() for x in hint.values()): hint for hint in hints}.values())[:8]

    def applied(self, values: dict[Node, np.ndarray], chain: int) -> dict[Node, np.ndarray]:
        """One point of the model's leaves, with this chain's inits in place."""
        values = {leaf: value.copy() for leaf, value in values.items()}
        if self._given:
            values = change_basis(self._model, values, to_reported=True)
        for parameter in self._model.sampled:
            for i, name in enumerate(parameter.names):
                if name in self._given and parameter.role != "correlation":
                    values[parameter.node][0, i] = value = self._given[name][0][chain]
                    ends = ((parameter.prior.lower, -np.inf), (parameter.prior.upper, np.inf))
                    lower, upper = (self._at(end, values) if end else open_end for end, open_end in ends)
                    if not lower < value < upper:
                        self._refuse(
                            name, f"{name} must lie strictly between {lower:g} and {upper:g}, and {value:g} doesn't."
                        )
        self._apply_correlations(values, chain)
        if self._given:
            values = change_basis(self._model, values, to_reported=False)
        for node, given, key in self._of_groups:
            self._solve(node, given[chain], values, key)
        return values

    def _at(self, node: Node, values: dict[Node, np.ndarray]) -> float:
        return float(self._model.space.evaluator([node], list(values))(values)[0][0, 0])

    def _refuse(self, name: str, message: str) -> NoReturn:
        raise SpecError(message, ("inits", self._given[name][1]))

    def _apply_correlations(self, values: dict[Node, np.ndarray], chain: int) -> None:
        for block in (block for factor in self._model.factors for block in factor.correlations):
            given = {pair: name for pair, name in block.names.items() if name in self._given}
            if not given:
                continue
            matrix = np.eye(block.size)
            for (i, j), name in given.items():
                matrix[i, j] = matrix[j, i] = self._given[name][0][chain]
            if np.linalg.eigvalsh(matrix)[0] <= 0:
                self._refuse(name, "these values don't form a correlation matrix. Choose smaller ones.")
            partials = compute_partial_correlations(np.linalg.cholesky(matrix))
            values |= {node: np.full((1, 1), partials[pair]) for pair, node in block.partials.items()}

    def _group_value(self, key: str, sampled: list[str]) -> Node:
        """The node for one group's value, such as ks[588]."""
        node = self._model.scope.find(key.replace("`", "")) if key.endswith("]") else None
        effects = [effect.node for effect in self._model.effects]
        if node is None or node.op != "slice" or not any(leaf in effects for leaf in leaves([node], "parameter")):
            raise SpecError(f"no sampled parameter has this name.{suggest(key, sampled)}")
        return node

    def _solve(self, node: Node, wanted: float, values: dict[Node, np.ndarray], key: str) -> None:
        """Set the group's own effect so that its value is the one wanted."""
        effect = [part for part in ordered([node]) if part.op == "parameter" and part.level == node.args[0].level][-1]
        own, low, high = values[effect][0], -1e9, 1e9
        for _ in range(100):
            own[node.value] = (low + high) / 2
            low, high = (own[node.value], high) if self._at(node, values) < wanted else (low, own[node.value])
        if not np.isclose(self._at(node, values), wanted, rtol=1e-9):
            raise SpecError(f"{key} can't be {wanted:g}. Choose a value within its range.", ("inits", key))


def _covers(key: str, name: str) -> bool:
    key, name = spelling(key), spelling(name)
    if "*" in key and key != name:
        before, _, after = key.partition("*")
        return bool(before) and name.startswith(before) and name.partition("[")[0].endswith(after)
    return name == key or name.startswith(f"{key}[")
