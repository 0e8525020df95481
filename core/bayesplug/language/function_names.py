"""The names of the language's functions, and the error for a call that can't be compiled."""

import difflib

from bayesplug.errors import SpecError
from bayesplug.graph.functions import FUNCTIONS
from bayesplug.language.summaries import SUMMARIES

SHORTHANDS = {
    "I": "x",
    "inv_logit": "logistic(x)",
    "logit": "log(x) - log1m(x)",
    "probit": "inv_Phi(x)",
    "cloglog": "log(-log1m(x))",
    "log2": "log(x) / log(2)",
    "log10": "log(x) / log(10)",
    "tan": "sin(x) / cos(x)",
    "ceil": "-floor(-x)",
}
"""Functions of x that are written in terms of others, and so need no row in any backend's table."""

OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "^": "power"}
COMPARISONS = {"<": "less", "<=": "less_equal", "==": "equal", "!=": "not_equal"}
CALLABLE = [name for name in FUNCTIONS if name not in {*OPERATORS.values(), *COMPARISONS.values(), "negate"}]

_RESTRICTED_USAGE = {
    **dict.fromkeys(["factor", "C", "offset"], "as a term of a formula, with one argument"),
    **dict.fromkeys(["scale", "center"], "in structure, with one argument"),
    **dict.fromkeys(["poly", "bs", "ns"], "as a term of a formula"),
    **dict.fromkeys([*SUMMARIES, "typical", "slope"], "in structure, priors and derived, with one argument"),
    **dict.fromkeys(["sum", "cumsum", "draw"], "in a derived quantity, with one argument"),
    "gr": "after the bar of a group term",
}
"""Where each function that only some scopes compile can be used."""

KNOWN_FUNCTIONS = frozenset([*CALLABLE, *SHORTHANDS, *_RESTRICTED_USAGE])

FOREIGN_FUNCTIONS = {
    **dict.fromkeys(["ln", "np.log"], "log(x)"),
    "np.exp": "exp(x)",
    "np.sqrt": "sqrt(x)",
    **dict.fromkeys(["pow", "power"], "x^y"),
    **dict.fromkeys(["expit", "sigmoid", "plogis"], "inv_logit(x)"),
    "qlogis": "logit(x)",
    "pnorm": "Phi(x)",
    "qnorm": "inv_Phi(x)",
    "round": "floor(x + 0.5)",
    **dict.fromkeys(["if", "where"], "ifelse(condition, x, y)"),
    **dict.fromkeys(["as.factor", "as_factor"], "factor(x)"),
    "as.numeric": "I(x)",
    "relevel": "data.levels, whose first level is the reference",
    **dict.fromkeys(["is.na", "isna"], "data.missing or data.recode"),
    **dict.fromkeys(["s", "rcs", "cr"], "ns(x, df=4)"),
    **dict.fromkeys(["standardize", "standardise"], "scale(x)"),
    "std": "sd(x)",
    "avg": "mean(x)",
}
"""The equivalents of R, Python and SAS functions, where the nearest spelling would be a wrong suggestion."""


def make_function_error(name: str) -> SpecError:
    """Return the error for a call of the function `name` in a scope that does not compile it."""
    if name in _RESTRICTED_USAGE:
        return SpecError(f"{name}(...) can only be used {_RESTRICTED_USAGE[name]}.")
    message = f"there is no function {name}."
    if name.casefold() in FOREIGN_FUNCTIONS:
        return SpecError(f"{message} Did you mean {FOREIGN_FUNCTIONS[name.casefold()]}?")
    candidates = {candidate.casefold(): candidate for candidate in sorted(KNOWN_FUNCTIONS, key=str.casefold)}
    # difflib scores transposed letters low: it prefers ceil to scale for `scael`.
    matches = [candidate for candidate in candidates if sorted(candidate) == sorted(name.casefold())]
    matches = matches or difflib.get_close_matches(name.casefold(), candidates, n=1)
    if matches:
        return SpecError(f"{message} Did you mean {candidates[matches[0]]}?")
    return SpecError(f"{message} Choose from: {', '.join(candidates.values())}.")
