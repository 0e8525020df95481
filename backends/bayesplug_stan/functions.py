"""Each of core's functions in Stan. Stan's own is used where it takes vectors and is accurate, else one of ours."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

BUILT_IN = {
    **{name: name for name in ("square", "sqrt", "floor", "exp", "expm1", "log", "log1p", "log1m")},
    **{name: name for name in ("log1p_exp", "log1m_exp", "log_sum_exp", "Phi", "lgamma")},
    **{name: name for name in ("sin", "cos", "tanh", "atan")},
    "power": "pow",
    "logistic": "inv_logit",
}

OURS = {
    "less": "is_less",
    "less_equal": "is_at_most",
    "equal": "is_equal",
    "not_equal": "is_unequal",
    "step": "unit_step",
    "ifelse": "choice",
    "abs": "magnitude",
    "min": "smaller",
    "max": "larger",
    "inv_cloglog": "cloglog_inverse",
    "log_Phi": "log_Phi",
    "inv_Phi": "probit",
    "log_gamma_p": "log_gamma_p",
    "log_gamma_q": "log_gamma_q",
    "log_beta_inc": "log_beta_inc",
}
"""Defined for scalars in functions.stan."""


@dataclass(frozen=True)
class Use:
    """A function of functions.stan, and which of its scalar arguments it is given as vectors."""

    name: str
    vectors: tuple[bool, ...] = ()


@cache
def library() -> dict[str, str]:
    """The definitions in functions.stan by name, each after those that it calls."""
    definitions = files(__package__).joinpath("functions.stan").read_text().strip().split("\n\n")
    return {re.findall(r"^\S.* (\w+)\(", re.sub("//.*", "", text), re.M)[0]: text for text in definitions}


def definitions(uses: Iterable[Use]) -> list[str]:
    """The definitions that these uses need, and no others."""
    uses = list(dict.fromkeys(uses))
    needed = {use.name for use in uses}
    for name, text in reversed(library().items()):
        if name in needed:
            needed.update(re.findall(r"(\w+)\(", text))
    scalar = [text for name, text in library().items() if name in needed]
    return scalar + [_entry_by_entry(use) for use in uses if any(use.vectors)]


def _entry_by_entry(use: Use) -> str:
    names = re.findall(rf"{use.name}\(real (.*)\) \{{", library()[use.name])[0].split(", real ")
    arguments = list(zip(names, use.vectors, strict=True))
    signature = ", ".join(f"{'vector' if vector else 'real'} {name}" for name, vector in arguments)
    entries = ", ".join(f"{name}[i]" if vector else name for name, vector in arguments)
    size = f"rows({names[use.vectors.index(True)]})"
    return (
        f"vector {use.name}({signature}) {{\n"
        f"  vector[{size}] result;\n"
        f"  for (i in 1:{size}) result[i] = {use.name}({entries});\n"
        f"  return result;\n"
        f"}}"
    )
