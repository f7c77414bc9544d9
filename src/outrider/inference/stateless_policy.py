"""A policy as one pure function of named arrays, whose state is a vector of floats."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from outrider.envs.masks import flatten_mask
from outrider.inference.policy import Policy
from outrider.runtime.pytree import get_shapes, map_leaves
from outrider.specs import RawTimeStep, TimeStep

_HALF_WORD = 2**16  # a float32 holds a 16-bit integer exactly, but not a 32-bit one


class StatelessPolicy:
    """`__call__` maps one environment's `inputs` to its outputs.

    The state has only the arrays that can affect an action. Its first entry is 0 at the start of an
    episode, so that a vector of zeros resets it.
    """

    def __init__(self, policy: Policy) -> None:
        self._actor, self._index, spec = policy.actor, policy.index, policy.actor.spec
        self._policy_state = map_leaves(jnp.asarray, policy.state)
        leaves, self._structure = jax.tree.flatten(self._actor.init(self._policy_state))
        self._initial_leaves = [np.asarray(leaf) for leaf in leaves]
        self._state_indices = self._find_state_indices() if policy.has_state else []

        self.inputs: dict[str, jax.ShapeDtypeStruct] = {
            ".".join(map(str, ("observation", *part.path))): _describe_array(part.shape, part.dtype)
            for part in spec.parts
        }
        if self._actor.agent.reads_reward:
            self.inputs["reward"] = _describe_array((), "float32")
        if spec.has_mask:
            has_components = spec.actions.is_factored or spec.mask_layout == "components"
            flag_count = sum(sum(x.counts) for x in spec.actions.parts if not x.is_ordinal)
            size = flag_count if has_components else spec.num_actions
            self.inputs["action_mask"] = _describe_array((size,), "bool")
        if policy.has_state:
            state = get_shapes(self._encode_state, self._initial_leaves)
            self.inputs["state"] = _describe_array(state.shape, "float32")
        paths = [[key for _, key in part.path] for part in spec.actions.parts]
        self.output_names = [".".join(map(str, ("action", *path))) for path in paths]
        self.output_names += ["next_state"] * policy.has_state

    def __call__(self, *arrays: Array) -> list[Array]:
        spec, inputs = self._actor.spec, dict(zip(self.inputs, arrays, strict=True))
        first, leaves = jnp.bool_(True), list(map(jnp.asarray, self._initial_leaves))
        if "state" in inputs:
            first = inputs["state"][0] == 0
            for index, leaf in zip(
                self._state_indices, self._decode_state(inputs["state"]), strict=True
            ):
                leaves[index] = jnp.where(first, leaves[index], leaf)
        mask = inputs.get("action_mask")
        if mask is not None:
            mask = flatten_mask(mask, spec.actions, spec.mask_layout, jnp) > 0
        reward = jnp.where(first, 0, inputs.get("reward", jnp.float32(0)))
        observation = arrays[: len(spec.parts)]
        step = TimeStep(observation, reward, jnp.float32(1), first, jnp.bool_(False), mask)
        action, next_leaves = self._act(leaves, step)
        outputs = spec.actions.list_traced_leaves(action)
        return [*outputs, self._encode_state(next_leaves)] if "state" in inputs else outputs

    def _act(self, leaves: list[Array], step: RawTimeStep) -> tuple[Array, list[Array]]:
        state = jax.tree.unflatten(self._structure, leaves)
        output, state = self._actor.act_greedily(
            self._policy_state, state, step, self._index, jax.random.key(0)
        )
        return output.action, jax.tree.leaves(state)

    def _find_state_indices(self) -> list[int]:
        """The leaves that an action depends on, at once or through a later state."""
        step = self._actor.spec.make_time_step()
        jaxpr = jax.make_jaxpr(self._act)(self._initial_leaves, step).jaxpr
        is_used = [False] * len(self._initial_leaves)
        while True:
            _, is_input_used = dce_jaxpr(jaxpr, [True, *is_used])
            updated = [old or new for old, new in zip(is_used, is_input_used, strict=False)]
            if updated == is_used:
                return np.flatnonzero(is_used).tolist()
            is_used = updated

    def _encode_state(self, leaves: list[Any]) -> Array:
        segments = [jnp.ones(1)]
        for leaf in (jnp.ravel(leaves[index]) for index in self._state_indices):
            segments += [leaf // _HALF_WORD, leaf % _HALF_WORD] if _is_word(leaf) else [leaf]
        return jnp.concatenate([segment.astype(jnp.float32) for segment in segments])

    def _decode_state(self, state: Array) -> Iterator[Array]:
        offset = 1
        for template in (self._initial_leaves[index] for index in self._state_indices):
            size = template.size * (1 + _is_word(template))
            leaf = state[offset : (offset := offset + size)].astype(template.dtype)
            if _is_word(template):
                leaf = leaf[: template.size] * _HALF_WORD + leaf[template.size :]
            yield leaf.reshape(template.shape)


def _is_word(leaf: np.ndarray | Array) -> bool:
    return leaf.dtype in (np.int32, np.uint32)


def _describe_array(shape: tuple[int, ...], dtype: str) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.dtype(dtype))  # type: ignore[no-untyped-call]
