"""Averages of models fitted to bootstrap samples, and what every ensemble has in common."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxerm.core.arrays import by_row, index
from jaxerm.core.component import Condition, static
from jaxerm.data.checks import enforce
from jaxerm.data.origin import Origin
from jaxerm.losses.base import Loss, Target
from jaxerm.models.base import Model
from jaxerm.models.nodes import Nodes, find_leaves, pick
from jaxerm.models.tree import Greedy, Tree, counting, is_tree, tree_settings
from jaxerm.penalties import Penalty


class Ensemble(Greedy):
    """`n` fits of a `base` model, whose parameters are `params.members`, along a leading axis."""

    def __post_init__(self) -> None:
        if not isinstance(self._base, Model):
            raise ValueError(f"{type(self).__name__}'s base must be a model such as Tree(), but is {self._base!r}.")
        enforce([counting(self, "n"), *self.conditions()])

    @property
    def _base(self) -> Any:
        return vars(self)["base"]

    # The base says how X is read.
    keeps_precision = property(lambda self: self._base.keeps_precision)  # type: ignore[assignment]
    takes_missing = property(lambda self: self._base.takes_missing)  # type: ignore[assignment]
    takes_floats = property(lambda self: self._base.takes_floats)  # type: ignore[assignment]
    reads = property(lambda self: self._base.reads if self._base.greedy else Model.reads)  # type: ignore[assignment]
    movable = property(lambda self: self._base.movable)  # type: ignore[assignment]

    def absorber(self, params: Any) -> Any:
        return self._base.absorber(params.members)

    def shifted(self, params: Any, bias: Any, away: Array) -> Any:
        return params._replace(members=jax.vmap(self._base.shifted, (0, 0, None))(params.members, bias, away))

    def seen_from(self, origin: Origin) -> Model:
        return self._with(base=self._base.seen_from(origin))

    def as_input(self, X: Any) -> Any:
        return self._base.as_input(X)

    def conditions(self) -> Iterable[Condition]:
        return self._base.conditions()

    def bound(self, X: Any, shape: tuple[int, ...]) -> Model:
        return super().bound(X, shape)._with(base=self._base.bound(X, shape))

    def fitted_to(self, X: Any, dtype: Any) -> Model:
        """Members with landmarks each have their own, and the rest share what the base keeps of the rows."""
        base = self._base
        return self if is_tree(base) or getattr(base, "landmarks", None) else self._with(base=base.fitted_to(X, dtype))

    def member(self, members: Any, number: Array, X: Array) -> Array:
        """What one member gives: a tree its leaves' values, and any other model its scores."""
        if is_tree(self._base):
            return leaf_values(members, find_leaves(members, X, number, self._base.max_depth), number)
        with jax.default_matmul_precision("highest" if self.keeps_precision else None):
            return self._base(index(members, number), X)

    def running_sums(self, term: Callable[[Array], Array], count: int, every: bool) -> Array:
        """The sum of the terms below `count`, or with `every` each partial sum."""

        def add(total: Array, number: Array) -> tuple[Array, Array | None]:
            total += term(number)
            return total, total if every else None

        numbers = jnp.arange(count, dtype=jnp.int32)
        last, sums = lax.scan(add, jnp.zeros_like(jax.eval_shape(term, numbers[0])), numbers)
        return sums if every else last  # type: ignore[return-value]

    def trees(self, params: Any) -> Nodes:
        if not is_tree(self._base):
            raise ValueError(f"Importances and rules need trees, but the base model is {self._base!r}.")
        return params.members

    def gains(self, params: Any) -> Array:
        return self.column_sums(self.trees(params), self.trees(params).gain)


def leaf_values(trees: Nodes, leaves: Array, tree: Any) -> Array:
    """The values of some leaves of the tree with this flat index."""
    return pick(trees.value.reshape(-1, *trees.value.shape[trees.left.ndim :]), tree * trees.left.shape[-1] + leaves)


class Bag(NamedTuple):
    """The parameters of each fit, along a leading axis."""

    members: Any


class Bagging(Ensemble):
    """The average of `n` fits of any model, each to a bootstrap sample. The loss and the penalty are theirs.

    What is averaged is the predicted mean or the classes' chances, or the score if the loss has neither.

    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> fit = erm.minimize(erm.Risk(X, 2 * X[:, 0], model=Bagging(erm.models.Linear(), 5)))
    >>> fit.predict([[2.0]]).round(6).tolist(), fit.params.members.coef.shape
    ([4.0], (5, 1))
    """

    base: Model
    n: int = static(default=100)

    algorithm = "bagging"
    random = True

    def default_loss(self) -> Loss:
        return self.base.default_loss()

    def check(self, loss: Loss, penalty: Penalty | None) -> None:
        self.base.check(loss, penalty)

    def under(self, loss: Loss, offset: bool) -> Model:
        return super().under(loss, offset)._with(base=self.base.under(loss, offset))

    def averaged(self, members: Any, number: Array, X: Array) -> Array:
        """A member's part in the average."""
        outputs = self.member(members, number, X)
        return outputs if is_tree(self.base) or self.readout is None else self.readout.mean(outputs)

    def __call__(self, params: Bag, X: Array, key: Array | None = None) -> Array:
        total = self.running_sums(lambda number: self.averaged(params.members, number, X), self.n, every=False)
        return self.read_out(total / self.n)

    def staged(self, params: Bag, X: Array) -> Array:
        sums = self.running_sums(lambda number: self.averaged(params.members, number, X), self.n, every=True)
        return self.read_out(sums / by_row(jnp.arange(1, self.n + 1, dtype=sums.dtype), sums))


class Forest(Bagging):
    """A random forest: `n` bagged trees, each node of which draws `max_features` columns to choose from.

    By default it draws the square root of their number for classes, and all of them for numbers. The other settings
    are a `Tree`'s.

    >>> X = np.arange(40.0)[:, None]
    >>> fit = erm.minimize(erm.Risk(X, X[:, 0] > 19, model=Forest(10), loss=erm.losses.Logistic()))
    >>> fit.predict([[3.0], [33.0]]).tolist()
    [False, True]
    """

    base: Model = dataclasses.field(repr=False)
    max_features: int | float | str | None = static(default=None)

    def __init__(
        self,
        n: int = 100,
        max_features: int | float | str | None = None,
        *,
        max_depth: int | None = None,
        min_leaf: Any = None,
        criterion: str | None = None,
        bins: int | None = None,
    ) -> None:
        base = Tree()._with(
            max_depth=max_depth, min_leaf=min_leaf, max_features=max_features, criterion=criterion, bins=bins
        )
        enforce(tree_settings(self._with(**vars(base))))
        self._set(base=base, n=n, max_features=max_features, columns=None, missing=False, readout=None)
        self.__post_init__()

    def under(self, loss: Loss, offset: bool) -> Model:
        usual = None if loss.target is Target.NUMBERS else "sqrt"
        return Bagging.under(self._with(base=self.base._with(max_features=self.max_features or usual)), loss, offset)

    def __repr__(self) -> str:
        settings = repr(self.base).removeprefix("Tree(")
        return f"Forest(n={self.n}{', ' * (settings != ')')}{settings}"
