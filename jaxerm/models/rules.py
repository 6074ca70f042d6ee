"""A fitted tree in words."""

from typing import Any, NamedTuple

import numpy as np

from jaxerm.core.arrays import index, is_traced
from jaxerm.data.checks import on_host
from jaxerm.losses.base import Target
from jaxerm.models.nodes import Nodes
from jaxerm.models.tree import is_tree


class Branch(NamedTuple):
    """A node, with all that lies below it.

    Attributes:
        test: what its rows satisfy and its sibling's do not, or None for the root.
        label: what it predicts, in words.
        weight: of its rows.
        value: the weighted mean of its leaves' values.
        children: two, or none at a leaf or at the depth where the outline ends.
        leaves: how many leaves it has.
    """

    test: str | None
    label: str
    weight: float
    value: Any
    children: tuple[Branch, ...]
    leaves: int


def outline(fit: Any, member: Any = None, max_depth: int | None = None) -> Branch:
    """The root of a fit's tree, or of one `member` of an ensemble: a number, or for boosting (stage, class)."""
    nodes = _one_tree(fit, member)
    splits = np.flatnonzero(nodes.left)
    depths, tests = {0: 0}, {0: None}
    for node in splits.tolist():
        if max_depth is None or depths.get(node, max_depth) < max_depth:
            for child, test in enumerate(_tests(fit, nodes, node), int(nodes.left[node])):
                depths[child], tests[child] = depths[node] + 1, test  # type: ignore[assignment]

    weight, leaves = nodes.weight.astype(float), np.ones(len(nodes.left), int)
    value = nodes.value.astype(float)
    for node in splits[::-1].tolist():
        pair = slice(nodes.left[node], nodes.left[node] + 2)
        weight[node], leaves[node] = weight[pair].sum(), leaves[pair].sum()
        value[node] = weight[pair] @ value[pair] / (weight[node] or 1)

    branches: dict[int, Branch] = {}
    for node in sorted(depths, reverse=True):  # children first, and no recursion, as a tree may be very deep
        left = int(nodes.left[node])
        children = (branches.pop(left), branches.pop(left + 1)) if left in branches else ()
        label = _label(fit, value[node])
        branches[node] = Branch(tests[node], label, float(weight[node]), value[node], children, int(leaves[node]))
    return branches[0]


def rules(fit: Any, member: Any = None, max_depth: int | None = None) -> str:
    """A line for each branch, indented by its depth."""
    root = outline(fit, member, max_depth)
    lines, pending = [], [(0, branch) for branch in reversed(root.children or (root,))]
    while pending:
        depth, branch = pending.pop()
        more = f", {branch.leaves} leaves" * (branch.leaves > 1)
        ending = "" if branch.children else f": {branch.label} (weight {branch.weight:.6g}{more})"
        lines.append("|  " * depth + (branch.test or "always") + ending)
        pending += [(depth + 1, child) for child in reversed(branch.children)]
    return "\n".join(lines)


def _one_tree(fit: Any, member: Any) -> Nodes:
    if is_traced(fit.params) or np.ndim(fit.code):
        raise ValueError("Rules need one concrete fit. Take one from a path as path[i], outside jit.")
    if is_tree(fit.model):
        return on_host(fit.params)
    if not hasattr(fit.model, "trees"):
        raise ValueError(f"model={fit.model!r} has no tree to put in words.")
    trees = on_host(fit.model.trees(fit.params))
    if member is None or np.size(member) != trees.left.ndim - 1:
        example = 0 if trees.left.ndim == 2 else (0, 0)
        raise ValueError(f"The fit has trees of shape {trees.left.shape[:-1]}. Say which, as in rules({example}).")
    return index(trees, member)


def _tests(fit: Any, nodes: Nodes, node: int) -> list[str]:
    column, threshold = int(nodes.feature[node]), nodes.threshold[node]
    named = fit.schema is not None and fit.schema.named
    name = fit.feature_names[column] if named else f"x{column}"
    if levels := fit.schema and fit.schema.levels[column]:
        words = nodes.levels_left[node].tolist()
        sides = [
            [str(level) for i, level in enumerate(levels) if words[i // 32] >> i % 32 & 1 == bit] for bit in (1, 0)
        ]
        tests = [f"{name} in {{{', '.join(side)}}}" for side in sides]
        apart = None if all(sides) else int(bool(sides[0]))
    else:
        tests = [f"{name} {sign} {_short(threshold)}" for sign in ("<=", ">")]
        apart = None if np.isfinite(threshold) else int(threshold > 0)
    if apart is not None:
        return [f"{name} is {'not ' * (side != apart)}missing" for side in (0, 1)]
    if fit.model.missing:
        tests[0 if nodes.missing_left[node] else 1] += " or missing"
    return tests


def _short(number: Any) -> str:
    """Six digits, or for a large number as many as show its first two decimals."""
    return f"{number:.6g}" if abs(number) < 1e4 or abs(number) > 1e15 else f"{number:.2f}".rstrip("0").rstrip(".")


def _label(fit: Any, value: Any) -> str:
    classes, model = fit.classes, fit.model
    one_label = classes is not None and (value.ndim == 0 or fit.loss.target is Target.INDICES or len(classes) > 2)
    if one_label and model.readout is not None:
        shares = np.array([1 - value, value]) if value.ndim == 0 else value
        return f"{classes[shares.argmax()]}, {shares.max():.0%}"
    if one_label and model.algorithm == "adaboost":
        return str(classes[int(value > 0) if value.ndim == 0 else value.argmax()])
    return _short(value) if value.ndim == 0 else f"[{', '.join(map(_short, value))}]"
