"""What passes between Python and the compiled sampler."""

from typing import Any, NamedTuple

STRETCH = 50
"""The most transitions in one call. Between calls, progress is shown and Ctrl-C is heard."""
DEEPEST = 15


class State(NamedTuple):
    """`averaging` is the state of dual averaging: the log step size, its average, and three more numbers."""

    point: Any
    potential: Any
    gradient: Any
    key: Any
    averaging: Any


class Settings(NamedTuple):
    transitions: Any
    adapt: Any
    variances: Any
    target_accept: Any
    max_tree_depth: Any
    length: Any
