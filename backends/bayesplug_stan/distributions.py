"""Stan's own distributions, for the calls that they compute as accurately as core does.

Most of Stan's log CDFs and log survival functions underflow in a tail or have approximate gradients, and
skew_normal_lpdf underflows too. Those calls are computed from the family's own expression.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from bayesplug.backend import Call, Node


@dataclass(frozen=True)
class Native:
    """A call of `function` on `y` and `arguments`. Those among `counts` are integers to Stan.

    `folded` means that the distribution is the positive half of this one, with twice its density.
    """

    function: str
    y: Node
    arguments: tuple[Node, ...]
    counts: tuple[Node, ...] = ()
    folded: bool = False


# Stan's function, then its arguments: a name of the family's, or 0.
_DENSITIES = {
    "normal": "normal_lpdf mu sigma",
    "student_t": "student_t_lpdf nu mu sigma",
    "cauchy": "cauchy_lpdf mu sigma",
    "lognormal": "lognormal_lpdf mu sigma",
    "logistic": "logistic_lpdf 0 sigma",
    "double_exponential": "double_exponential_lpdf mu sigma",
    "gamma": "gamma_lpdf shape rate",
    "inv_gamma": "inv_gamma_lpdf shape scale",
    "exponential": "exponential_lpdf rate",
    "weibull": "weibull_lpdf shape scale",
    "log_logistic": "loglogistic_lpdf scale shape",
    "beta": "beta_lpdf a b",
    "uniform": "uniform_lpdf lower upper",
    "half_normal": "normal_lpdf 0 scale",
    "half_student_t": "student_t_lpdf nu 0 scale",
    "half_cauchy": "cauchy_lpdf 0 scale",
    "bernoulli": "bernoulli_lpmf p",
    "binomial": "binomial_lpmf trials p",
    "poisson": "poisson_lpmf mu",
    "negative_binomial": "neg_binomial_2_lpmf mu phi",
}
_TABLES = {"log_density": _DENSITIES, "log_survival": {"exponential": "exponential_lccdf rate"}, "log_cdf": {}}
# An argument, the inverse link that it may be, and the function that takes it on the link's scale.
_LINKED = {
    "bernoulli": ("p", "logistic", "bernoulli_logit_lpmf"),
    "binomial": ("p", "logistic", "binomial_logit_lpmf"),
    "poisson": ("mu", "exp", "poisson_log_lpmf"),
    "negative_binomial": ("mu", "exp", "neg_binomial_2_log_lpmf"),
}


def native(call: Call) -> Native | None:
    if (entry := _TABLES[call.kind].get(call.family)) is None:
        return None
    function, *names = entry.split()
    y, args = call.y, {**call.args, "0": Node("constant", value=0.0)}
    if not args.keys() >= set(names):
        return None
    if call.family == "logistic":
        # Stan's gradient for the location overflows once mu / sigma passes 709.
        y = y - args["mu"]
    if call.family in _LINKED:
        return _discrete(call, function, names, args)
    return Native(function, y, tuple(args[name] for name in names), folded=call.family.startswith("half_"))


def _discrete(call: Call, function: str, names: list[str], args: Mapping[str, Node]) -> Native | None:
    counts = (call.y, args["trials"]) if "trials" in names else (call.y,)
    name, inverse_link, linked = _LINKED[call.family]
    # These probabilities round to 0 or 1 where core still has their logarithms.
    if any(count.varies for count in counts) or any(_inside(args[name], op) for op in ("Phi", "inv_cloglog")):
        return None
    if predictor := _inside(args[name], inverse_link):
        function, args = linked, {**args, name: predictor}
    return Native(function, call.y, tuple(args[name] for name in names), counts)


def _inside(node: Node, function: str) -> Node | None:
    """x if the node is function(x), even where that is computed once per group and then spread over the rows."""
    if node.op == "take" and (inner := _inside(node.args[0], function)):
        return Node("take", (inner, node.args[1]), node.level)
    return node.args[0] if node.op == function else None
