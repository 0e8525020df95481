"""The default prior of a predictor's coefficients: a g-prior (Zellner, 1986) with its own scale for the mean.

It depends on the design only through the span of its columns, so it is the same distribution of the predictor
however a covariate is shifted or scaled, or a factor is coded.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesplug.backend import Term
from bayesplug.graph.node import ONE, ZERO, Node
from bayesplug.graph.workspace import Workspace
from bayesplug.model.aliasing import RANK_TOLERANCE
from bayesplug.model.defaults import PredictorScales
from bayesplug.model.density import Density
from bayesplug.model.model import JointNormal, Parameter, Prior
from bayesplug.spec.family import Family


def compute_joint_normal(names: Sequence[str], design: np.ndarray, scales: PredictorScales) -> JointNormal:
    """The prior of the coefficients `names`, which belong to the first columns of `design` and have full rank.

    The predictor's mean over the rows of `design` is normal(centre, level). Each coordinate in an orthonormal basis
    of the centred columns is normal(0, effect). The coefficients of any further columns, which have priors of
    their own, are marginalised, and so is an intercept if the design lacks one.
    """
    count = len(names)
    matrix = np.insert(design, count, 1.0, axis=1)
    means = matrix.mean(axis=0)
    centred = np.linalg.qr((matrix - means) / math.sqrt(len(matrix)), mode="r")
    # These few rows have the same second moments as the matrix.
    moments = np.vstack([means, centred])
    norms = np.linalg.norm(moments, axis=0)
    pivots = np.abs(np.linalg.qr(moments / np.where(norms > 0, norms, 1), mode="r").diagonal())
    further = [index for index in np.flatnonzero(pivots > RANK_TOLERANCE) if index >= count]
    order = [*further, *range(count)]
    weighted = np.vstack([means / scales.level, centred / scales.effect])[:, order]
    target = np.zeros(len(weighted))
    target[0] = scales.centre / scales.level
    # The trailing block of a triangular factor of the precision is that of the marginal precision.
    own = slice(len(further), len(order))
    triangle = np.linalg.qr(np.column_stack([weighted, target]), mode="r")[own]
    triangle *= np.sign(triangle[:, own].diagonal())[:, None]
    root = np.linalg.inv(triangle[:, own])
    mean = root @ triangle[:, -1]
    # A mean that is 0 but for rounding error is shown as 0.
    mean[np.abs(mean) < RANK_TOLERANCE * np.linalg.norm(root, axis=1)] = 0
    return JointNormal(tuple(names), mean, root, triangle[:, own])


def make_member(
    joint: JointNormal, leaf: Node, names: tuple[str, ...], earlier: Sequence[Node], normal: Family, space: Workspace
) -> Parameter:
    """The parameter `leaf`, which holds the coefficients `names` of `joint`.

    Its prior's density is the marginal one, from the family `normal`. The last member has the terms of the joint
    density, for which `earlier` has the leaves of the others.
    """
    first = joint.names.index(names[0])
    own = slice(first, first + len(names))
    moments = {"mu": joint.mean[own], "sigma": np.linalg.norm(joint.root[own], axis=1)}
    args = {
        key: space.add(f"{leaf.value} prior {key}", values if leaf.level else values[0], leaf.level)
        for key, values in moments.items()
    }
    texts = [
        f"normal({', '.join(_format_range(values, digits) for values in moments.values())}), correlated"
        for digits in (4, 17)
    ]
    prior = Prior(texts[0], texts[1], "default", density=Density(normal, args, space), joint=joint)
    if names[-1] == joint.names[-1]:
        prior = replace(prior, terms=_make_terms(joint, [*earlier, leaf], normal, space))
    return Parameter(leaf, names, "coefficient", prior)


def _make_terms(joint: JointNormal, leaves: Sequence[Node], normal: Family, space: Workspace) -> tuple[Term, ...]:
    label = f"prior of {joint.names[0]} to {joint.names[-1]}"
    coefficients = leaves[0]
    if len(leaves) > 1:
        level = f"{len(joint.names)} coefficients"
        space.sizes[level] = len(joint.names)
        coefficients = Node("concat", tuple(leaves), level)
    deviations = coefficients - space.add(f"mean of the {label}", joint.mean, coefficients.level)
    matrix = space.add(f"whitening of the {label}", joint.whitening, coefficients.level, "matrix")
    whitened = Node("dot", (matrix, deviations), coefficients.level)
    standard = Density(normal, {"mu": ZERO, "sigma": ONE}, space)
    log_determinant = space.add(f"log determinant of the {label}", np.log(joint.whitening.diagonal()).sum())
    return (
        Term(label, standard.log_density(whitened), standard.call("log_density", whitened)),
        Term(f"determinant of the {label}", log_determinant),
    )


def _format_range(values: np.ndarray, digits: int) -> str:
    return " to ".join(dict.fromkeys(f"{end:.{digits}g}" for end in (values.min(), values.max())))
