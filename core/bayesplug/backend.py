"""The contract between core and a backend. A backend needs nothing that this module doesn't export."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import platformdirs

from bayesplug.errors import BackendError
from bayesplug.filesystem.temporary import create_temporary_directory, reserve_temporary_path
from bayesplug.graph import functions
from bayesplug.graph.node import LEAVES, STRUCTURAL, Node, ordered
from bayesplug.listing import Code, Identifiers, PythonListing, comment, data_as_json

__all__ = [
    "FUNCTIONS",
    "LEAVES",
    "STATISTICS",
    "STRUCTURAL",
    "BackendError",
    "Call",
    "Chains",
    "Code",
    "Engine",
    "Identifiers",
    "Node",
    "Program",
    "PythonListing",
    "Run",
    "Target",
    "Term",
    "cache_folder",
    "comment",
    "create_temporary_directory",
    "data_as_json",
    "ordered",
    "reserve_temporary_path",
    "wait_for",
]

FUNCTIONS: Mapping[str, int] = {name: function.arity for name, function in functions.FUNCTIONS.items()}
"""How many arguments each function takes. A node's `op` is one of these, of `LEAVES` or of `STRUCTURAL`."""


@dataclass(frozen=True)
class Call:
    """A registered family's function at `y`. Each argument is a scalar or has the level of `y`."""

    family: str
    kind: Literal["log_density", "log_survival", "log_cdf"]
    y: Node
    args: Mapping[str, Node]

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.y, *self.args.values())


@dataclass(frozen=True)
class Term:
    """One part of the log density: the sum of the entries of `value`, constants included.

    Where `call` is set it is equal to `value`, entry by entry, and a backend that has a native
    distribution for it uses that instead.
    """

    label: str
    value: Node
    call: Call | None = None

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.value, *(self.call.nodes if self.call else ()))

    def replacing(self, new: Mapping[Node, Node]) -> "Term":
        """The term with each of its `nodes` replaced."""
        call = self.call and replace(self.call, y=new[self.call.y], args={k: new[v] for k, v in self.call.args.items()})
        return Term(self.label, new[self.value], call)


@dataclass(frozen=True)
class Target:
    """A model as a backend sees it: a log density over unconstrained parameters.

    A point is a flat vector that holds `parameters` in order. Whatever depends on the data alone has been
    computed already and is among `data`, as are the numbers in priors and the results of tuning. `names` gives
    the spec's names for nodes, and `notes` says what a data entry is; both are users' text, for readable code.
    """

    parameters: tuple[Node, ...]
    terms: tuple[Term, ...]
    data: Mapping[str, np.ndarray]
    sizes: Mapping[str, int]
    names: Mapping[Node, str] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)

    def size(self, node: Node) -> int:
        return 1 if node.level is None else self.sizes[node.level]

    @property
    def dimension(self) -> int:
        return sum(map(self.size, self.parameters))

    @property
    def slices(self) -> dict[Node, slice]:
        """Where each parameter lies in a point."""
        ends = np.cumsum([self.size(node) for node in self.parameters]).tolist()
        return {node: slice(end - self.size(node), end) for node, end in zip(self.parameters, ends, strict=True)}

    def digest(self) -> str:
        """A hash of the graph and its sizes but not of the numbers in the data: a key for compiled programs."""
        roots = [node for term in self.terms for node in term.nodes]
        position = {node: i for i, node in enumerate(ordered([*self.parameters, *roots]))}
        graph = [(n.op, [position[arg] for arg in n.args], n.level, n.value, self.size(n)) for n in position]
        calls = [term.call and (term.call.family, term.call.kind, list(term.call.args)) for term in self.terms]
        text = repr((graph, [position[node] for node in roots], calls, list(self.data)))
        return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Run:
    """One run of the sampler. Chain i starts exactly at `starts[i]` and depends on `seeds[i]`, never on `cores`.

    The metric starts as the identity, since core has scaled the target, and is adapted (as a diagonal) only if
    `adapt_metric` is set. Warm-up adapts the step size from `step_size`; with none, it is used as it is.
    `length` is a hint, which a backend may ignore: the target is about standard normal, so Hamiltonian trajectories
    of about that length will do in place of NUTS.
    A backend calls `progress` now and then, from any thread, with a chain's number and the iterations that it has
    finished, warm-up included.
    """

    starts: np.ndarray
    seeds: tuple[int, ...]
    warmup: int
    draws: int
    target_accept: float = 0.8
    max_tree_depth: int = 10
    step_size: float = 0.25
    adapt_metric: bool = True
    length: float | None = None
    cores: int = 1
    progress: Callable[[int, int], None] = lambda chain, done: None


STATISTICS = {
    "lp": float,
    "acceptance_rate": float,
    "step_size": float,
    "tree_depth": int,
    "n_steps": int,
    "diverging": bool,
    "energy": float,
}
"""What every backend reports for each draw, under ArviZ's names."""


type Algorithm = Literal["nuts", "hmc"]


@dataclass(frozen=True)
class Chains:
    """`points` has shape (chains, draws, dimension), and each of `STATISTICS` has shape (chains, draws).
    `algorithm` is the one that produced them: "hmc" if the backend used `Run.length` in place of NUTS."""

    points: np.ndarray
    statistics: Mapping[str, np.ndarray]
    algorithm: Algorithm = "nuts"

    @property
    def step_size(self) -> float:
        """A typical one at the end of the run."""
        return float(np.median(self.statistics["step_size"][:, -1]))

    def thinned(self, every: int) -> "Chains":
        """The last of `every` few draws. Each answers for the steps and any divergence of those before it."""
        if every == 1:
            return self
        count, kept = len(self.points), self.points.shape[1] // every
        blocks = {name: x[:, -kept * every :].reshape(count, kept, every) for name, x in self.statistics.items()}
        statistics = {name: x[..., -1] for name, x in blocks.items()}
        statistics |= {"n_steps": blocks["n_steps"].sum(axis=2), "diverging": blocks["diverging"].any(axis=2)}
        points = np.ascontiguousarray(self.points[:, every - 1 - kept * every :: every])
        return Chains(points, statistics, self.algorithm)

    @classmethod
    def joined(cls, parts: Sequence["Chains"]) -> "Chains":
        statistics = {name: np.hstack([part.statistics[name] for part in parts]) for name in STATISTICS}
        return cls(np.concatenate([part.points for part in parts], axis=1), statistics, parts[-1].algorithm)


class Program(Protocol):
    """A compiled target. `data` may differ from the data that it was compiled with in numbers, not in shapes."""

    def log_density(self, data: Mapping[str, np.ndarray], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density, constants included, and its gradient, for each row of `points`."""

    def sample(self, data: Mapping[str, np.ndarray], run: Run) -> Chains:
        """Run NUTS, or HMC if `run.length` allows it. On KeyboardInterrupt, stop all chains and re-raise it."""


class Engine(Protocol):
    """What a backend's `load` returns."""

    def versions(self) -> dict[str, str]:
        """The versions of the libraries and programs that decide the draws."""

    def lacks(self, node: Node) -> str | None:
        """Why this function node can't be computed or differentiated, if so. Asked before compiling."""

    def is_native(self, call: Call) -> bool:
        """Whether the engine's own distribution is used for this call."""

    def code(self, target: Target, with_data: bool = False) -> dict[str, str]:
        """The generated program, by file name, the main file first. `with_data` adds what it needs to run alone."""

    def compile(self, target: Target, announce: Callable[[str], None] = lambda message: None) -> Program:
        """Compile, or load from the cache. `announce` tells the user of a slow step before it begins."""


def wait_for(futures: Iterable[Future[Any]]) -> None:
    """Wait for all, or raise the first failure. It wakes often, since Ctrl-C doesn't end a wait with no time limit
    once a library such as Polars has installed a signal handler of its own."""
    pending = set(futures)
    while pending:
        done, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
        for future in done:
            future.result()


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, or under BAYESPLUG_CACHE if that is set. It may not exist yet."""
    return Path(os.environ.get("BAYESPLUG_CACHE") or platformdirs.user_cache_path("bayesplug")) / name
