"""Operations on every leaf of a pytree."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

type PyTree = Any
"""Arrays in a structure that the agent, the bonus or the environment defines."""


def map_leaves[Tree](function: Callable[..., object], tree: Tree, *other_trees: object) -> Tree:
    """`jax.tree.map`, typed to preserve the structure."""
    result: Tree = jax.tree.map(function, tree, *other_trees)
    return result


def select_tree[Tree](condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    return map_leaves(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def index_tree[Tree](tree: Tree, index: object) -> Tree:
    return map_leaves(lambda leaf: leaf[index], tree)


def repeat_tree[Tree](tree: Tree, length: int) -> Tree:
    """`tree` with a new leading axis of `length`."""
    return map_leaves(lambda leaf: jnp.broadcast_to(leaf, (length, *jnp.shape(leaf))), tree)


def map_over_envs[Tree](function: Callable[..., Tree], *arguments: object) -> Tree:
    """`vmap`, except for one environment, where it would compute both branches of a `cond`."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    return repeat_tree(function(*index_tree(arguments, 0)), 1)


def count_tree_bytes(tree: object) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def copy_to_host[Tree](tree: Tree) -> Tree:
    """A copy that outlives the donation of `tree`'s buffers."""
    return map_leaves(lambda leaf: leaf.copy() if is_prng_key(leaf) else np.array(leaf), tree)


def is_prng_key(leaf: object) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def get_shapes[Tree](function: Callable[..., Tree], *arguments: object) -> Tree:
    """`jax.eval_shape`, typed like the result whose leaves it describes."""
    shapes: Tree = jax.eval_shape(function, *arguments)
    return shapes
