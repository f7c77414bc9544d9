"""A trained policy, for use in a custom environment loop."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from outrider.action_spec import EnvAction
from outrider.envs.masks import get_mask, make_missing_mask_error
from outrider.envs.validation import InvalidValueError, ObservationValidator, validate_reward
from outrider.envs.vector import write_time_step
from outrider.errors import UsageError
from outrider.inference.actor import Actor, PolicyState
from outrider.inference.batch_actor import BatchActor, convert_batch_array, list_batched_leaves
from outrider.inference.policy_runner import PolicyRunner
from outrider.specs import ScalarTimeStep, TimeStep


class Policy:
    """Greedy actions from raw observations, which it preprocesses as training did.

    It can be pickled and deep-copied. The copy continues the same episodes, independently.

    Attributes:
        has_state: Whether its actions depend on earlier steps of the episode.
        max_episode_steps: A policy with state refuses more steps than this without a reset. It is
            the training environment's time limit; None turns the check off.
    """

    def __init__(
        self,
        actor: Actor,
        state: PolicyState,
        name: str = "task",
        max_episode_steps: int | None = None,
    ) -> None:
        self.actor, self.state, self.name = actor, state, name
        self.index, self.max_episode_steps = actor.agent.get_policy_index(name), max_episode_steps
        self.has_state = actor.agent.has_policy_state(state.params, self.index)
        self._validator, self._episode_steps = ObservationValidator(actor.spec), 0
        self._batch: BatchActor | None = None

    def get_variant(self, name: str) -> Policy:
        """Another policy of the same agent, such as eDQN's `explorer`."""
        return Policy(self.actor, self.state, name, self.max_episode_steps)

    def reset(self) -> None:
        """Call this at the start of each episode, or pass `episode_start=True` to `act`."""
        self._episode_steps = 0
        if self._batch:
            self._batch.reset()

    def act(
        self,
        observation: object,
        reward: float | None = None,
        action_mask: object = None,
        *,
        episode_start: bool = False,
    ) -> EnvAction:
        """An action of the environment's action space. `reward` is the last one received."""
        if episode_start:
            self._episode_steps = 0
        spec, step = self.actor.spec, self._make_time_step(observation, reward, action_mask)
        if self.has_state and self._episode_steps >= (self.max_episode_steps or math.inf):
            raise self._make_time_limit_error("episode_start=True")
        if step.mask is True and spec.has_mask:
            raise make_missing_mask_error(spec, "action_mask")
        write_time_step(self._runner.steps, 0, step)
        action = self._runner.act()[0]
        self._episode_steps += 1
        return spec.actions.decode(action)

    def act_batch(
        self,
        observations: object,
        rewards: ArrayLike | None = None,
        action_masks: object = None,
        episode_starts: ArrayLike | None = None,
    ) -> EnvAction:
        """One action for each of several environments, each of which has its own state.

        The arguments and the result have a leading environment axis, as a `VectorEnv`'s have.
        `episode_starts` marks the first observation of each episode, except in the first call.
        """
        try:
            leaves = list_batched_leaves(self.actor.spec, observations)
            size, batch = len(leaves[0]), self._batch
            starts = convert_batch_array("episode_starts", episode_starts, size, bool)
            if not batch or batch.size != size:
                if batch and self.has_state and batch.episode_steps.any() and not starts.all():
                    raise UsageError(
                        f"This policy has state for {batch.size:,} environments, not {size:,}. "
                        "Call policy.reset() before changing the size of the batch."
                    )
                batch = self._batch = BatchActor(self.actor, self.state, self.index, size)
            # A VectorEnv also asks for an action at an episode's last observation.
            max_steps = (self.max_episode_steps or math.inf) + 1
            if self.has_state and batch.episode_steps.max(initial=0, where=~starts) >= max_steps:
                raise self._make_time_limit_error("episode_starts")
            return batch.act(leaves, rewards, action_masks, starts, observations)
        except InvalidValueError as error:
            raise UsageError(f"The policy cannot use this batch: {error}.") from None

    def q_values(
        self, observation: object, reward: float | None = None, action_mask: object = None
    ) -> np.ndarray:
        """The value of each action, in the environment's reward units. It changes no state.

        An action that the mask forbids has the value -inf. Factored actions have the values of
        each component in turn, and an action's value is the mean of those that it selects.
        """
        step = self._make_time_step(observation, reward, action_mask)
        write_time_step(self._runner.steps, 0, step)
        values = self._runner.compute_values()[0]
        return np.where(np.asarray(step.mask), values, -np.float32(np.inf))

    @functools.cached_property
    def _runner(self) -> PolicyRunner:
        return PolicyRunner(self.actor, self.state, self.index, num_envs=1)

    def _make_time_limit_error(self, argument: str) -> UsageError:
        return UsageError(
            f"This policy has state, and has taken the time limit of {self.max_episode_steps:,} "
            f"steps since its last reset. Call policy.reset() or pass {argument} when "
            "an episode starts. For longer episodes, set policy.max_episode_steps."
        )

    def _make_time_step(
        self, observation: object, reward: float | None, mask: object
    ) -> ScalarTimeStep:
        spec, is_first = self.actor.spec, self._episode_steps == 0
        if mask is not None and not spec.has_mask:
            raise UsageError("This policy was trained without masks, so it takes no action_mask.")
        if reward is None and self.actor.agent.reads_reward and not is_first:
            raise UsageError(
                f"{self.actor.agent.name}'s policy reads the last reward: pass it, as in "
                "policy.act(observation, reward). If an episode has started, call policy.reset()."
            )
        try:
            parts = self._validator.validate_observation(observation)
            reward = 0.0 if reward is None else validate_reward(reward)
            mask = get_mask(spec.mask_source, observation, None) if mask is None else mask
            is_allowed = True if mask is None else self._validator.validate_mask(mask)
        except InvalidValueError as error:
            hint = " Create the environment with outrider.make_env(...)." if spec.is_atari else ""
            raise UsageError(f"The policy cannot use this input: {error}.{hint}") from None
        return TimeStep(parts, 0.0 if is_first else reward, 1.0, is_first, False, is_allowed)
