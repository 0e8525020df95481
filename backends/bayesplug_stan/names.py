"""Users' text as Stan identifiers and comments. It reaches a program in no other way."""

import re
from collections.abc import Iterable

from bayesplug import backend

_STAN = """
    functions data transformed parameters model generated quantities return if else while profile for in break continue
    void int real complex vector row_vector complex_vector complex_row_vector array matrix complex_matrix tuple ordered
    positive_ordered simplex unit_vector sum_to_zero_vector sum_to_zero_matrix cholesky_factor_corr cholesky_factor_cov
    corr_matrix cov_matrix column_stochastic_matrix row_stochastic_matrix print reject fatal_error target jacobian lower
    upper offset multiplier repeat until then true false var struct typedef static auto export extern get_lp
"""
# Stan's compiler escapes the keywords of C++, but not its macros, nor the names in the class that it writes.
_CPP = """
    errno stdin stdout stderr linux unix i386 math_errhandling sched_priority booleantype sunbooleantype chkder_factor
    chkder_log10e w_coredump w_retcode w_stopsig w_stopval w_termsig std stan Eigen boost bayesplug_model model_model
    model_name model_compile_info model_base_crtp log_prob log_prob_impl write_array write_array_impl transform_inits
    transform_inits_impl unconstrain_array unconstrain_array_impl get_dims get_param_names constrained_param_names
    unconstrained_param_names get_constrained_sizedtypes get_unconstrained_sizedtypes num_params_r VecR VecI VecVar
    base_rng pstream params_r params_i vars size_t
"""
_LIKE_A_MACRO = re.compile(r"[A-Z]{3}[A-Z\d]*$|E[A-Z]?\d[A-Z]+$|[A-Z][A-Z\d]*_[A-Z\d]|[A-Z]{3,}_|L_(tmp|c)|P_tmp")


class Identifiers(backend.Identifiers):
    """Identifiers that neither Stan nor C++ gives a meaning."""

    def __init__(self, reserved: Iterable[str]) -> None:
        super().__init__([*_STAN.split(), *_CPP.split(), *reserved], _harmless)


def _harmless(stem: str) -> str:
    if re.search(r"_(lu?p[dm]f|lc?cdf|cdf|rng|lp|jacobian)$", stem):
        stem += "_value"
    # A column called ETIME or DOMAIN would be replaced by the C preprocessor.
    return stem.lower() if _LIKE_A_MACRO.match(stem) else stem


def comment(text: str) -> str:
    """A comment of one line, or nothing for empty text."""
    line = backend.comment(text)
    return f"// {line}" if line else ""
