"""Running complete episodes with a greedy policy."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.envs.adapters.vector_env import GymnasiumVectorEnv
from outrider.envs.base import EnvironmentFactory, EnvState, HostVectorEnv, JaxEnv
from outrider.envs.jax_validation import cast_observations, describe_invalid_batch, is_valid_batch
from outrider.errors import EnvironmentFaultError
from outrider.inference.actor import Actor, ActorState, PolicyState
from outrider.inference.evaluation import Evaluation, EvaluationConfig
from outrider.inference.policy_runner import PolicyRunner
from outrider.ops.running_statistics import add_compensated
from outrider.runtime.compilation import jit
from outrider.runtime.prng import Stream, derive_env_seeds, derive_key
from outrider.runtime.pytree import repeat_tree, select_tree
from outrider.specs import SUCCESS_KEY, EnvironmentSpec, TimeStep

_JAX_ENV_COUNT = 10
_MAX_HOST_ENV_COUNT = 4  # environments are idle until the longest episode of their round ends

type StopCondition = Callable[[Evaluation, int], bool]  # of the episodes and vector steps so far


class Evaluator(ABC):
    """Runs rounds of one episode per environment, so that short episodes are not oversampled."""

    def __init__(self, actor: Actor, num_envs: int, has_coverage: bool = False) -> None:
        self.actor, self.num_envs, self.has_coverage = actor, num_envs, has_coverage
        self.step_count = self.episode_count = 0  # over all evaluations
        self.on_step: Callable[[], None] = lambda: None  # may raise, to abort the evaluation

    def close(self) -> None:  # noqa: B027
        """Release the environments, if there are any."""

    def evaluate(
        self,
        policy_state: PolicyState,
        policy: int,
        episode_count: int,
        seed: int,
        stream: Stream,
        max_steps: int,
        should_stop: StopCondition = lambda evaluation, vector_steps: False,
    ) -> tuple[Evaluation, int]:
        """The episodes, and their number of vector steps. `should_stop` follows each round."""
        columns: list[list[float]] = [[] for _ in range(5 + self.has_coverage)]
        vector_steps, round_count = 0, -(-episode_count // self.num_envs)
        for round_seed in derive_env_seeds(seed, stream, 0, round_count):
            try:
                results = self._run_round(policy_state, policy, round_seed, max_steps)
            except EnvironmentFaultError as error:
                message = f"The environment failed while evaluating, at {error}."
                raise EnvironmentFaultError(message) from error.__cause__
            vector_steps += int(results[1].max())
            self.episode_count += self.num_envs
            for column, values in zip(columns, results.tolist(), strict=True):
                column += values[: episode_count - len(column)]
            returns, lengths, discounted, is_unfinished, successes, *coverages = map(tuple, columns)
            evaluation = Evaluation(
                returns,
                tuple(map(int, lengths)),
                discounted,
                coverages[0] if coverages else None,
                int(sum(is_unfinished)),
                successes=None if np.isnan(successes).all() else tuple(x > 0 for x in successes),
            )
            if should_stop(evaluation, vector_steps):
                break
        return evaluation, vector_steps

    @abstractmethod
    def _run_round(
        self, policy_state: PolicyState, policy: int, seed: int, max_steps: int
    ) -> np.ndarray:
        """[return, length, discounted return, is unfinished, success or NaN, coverage; envs]."""


class HostEvaluator(Evaluator):
    def __init__(
        self,
        actor: Actor,
        num_envs: int,
        open_env: Callable[[], HostVectorEnv],
        env_spec: EnvironmentSpec,
    ) -> None:
        super().__init__(actor, num_envs)
        self._open_env, self._env_spec = open_env, env_spec
        self._env: HostVectorEnv | None = None

    def close(self) -> None:
        if self._env:
            self._env.close()

    def _run_round(
        self, policy_state: PolicyState, policy: int, seed: int, max_steps: int
    ) -> np.ndarray:
        runner = PolicyRunner(self.actor, policy_state, policy, self.num_envs, seed)
        info = self._env_spec.make_time_step(self.num_envs).info
        # Returns sum in float64.
        steps = runner.steps._replace(reward=np.zeros(self.num_envs), info=info)
        successes = np.full(self.num_envs, np.nan)
        rewards: list[list[float]] = [[] for _ in range(self.num_envs)]
        active_indices, step_count = list(range(self.num_envs)), 0
        try:
            env = self._env = self._env or self._open_env()
            env.reset(derive_env_seeds(seed, Stream.ENVIRONMENT, 0, self.num_envs), steps)
            while active_indices and step_count < max_steps:
                self.on_step()
                env.step(runner.act(), steps)
                runner.steps.reward[:] = steps.reward
                self.step_count += len(active_indices)
                step_count += 1
                for index in active_indices:
                    rewards[index].append(steps.reward[index])
                    if steps.last[index]:
                        successes[index] = _get_successes(self._env_spec, steps)[index]
                active_indices = [index for index in active_indices if not steps.last[index]]
                if isinstance(env, GymnasiumVectorEnv):
                    env.start_episodes(steps)
        except EnvironmentFaultError as error:
            message = f"step {step_count + 1:,} of an episode: {error}"
            raise EnvironmentFaultError(message) from error.__cause__
        discounts = self.actor.agent.learner.discount ** np.arange(step_count)
        rows = [
            [
                sum(x),
                len(x),
                np.sum(discounts[: len(x)] * x),
                index in active_indices,
                successes[index],
            ]
            for index, x in enumerate(rewards)
        ]
        return np.array(rows).T


class _RoundState(NamedTuple):
    step_count: Array
    is_active: Array  # [num_envs]
    totals: tuple[Array, Array]  # [return, length, discounted return; num_envs], and their errors
    env_state: EnvState
    actors: ActorState
    successes: Array
    coverage: Array | None


def _get_successes(spec: EnvironmentSpec, steps: TimeStep[Any, Any]) -> Any:
    """For each environment, its `is_success` or NaN."""
    if steps.info is None or SUCCESS_KEY not in spec.info_keys:
        return steps.reward * np.nan
    return steps.info[:, spec.info_keys.index(SUCCESS_KEY)]


@functools.lru_cache(maxsize=16)
def _compile_round(
    actor: Actor, env: JaxEnv, policy: int
) -> Callable[[PolicyState, np.uint32, np.int32], tuple[_RoundState, Array]]:
    def run_round(
        policy_state: PolicyState, seed: np.uint32, max_steps: np.int32
    ) -> tuple[_RoundState, Array]:
        def derive_keys(stream: Stream, counter: Array | int) -> Array:
            return jax.random.split(derive_key(seed, stream, counter), _JAX_ENV_COUNT)

        def is_valid(state: _RoundState) -> Array:
            return is_valid_batch(env.spec, state.env_state.time_step)

        def run_step(state: _RoundState) -> _RoundState:
            step_count, is_active, totals, env_state, actors, successes, coverage = state
            steps = cast_observations(env.spec, env_state.time_step)
            (actions, _), actors = jax.vmap(
                lambda x, step, key: actor.act_greedily(policy_state, x, step, policy, key)
            )(actors, steps, derive_keys(Stream.ACTING, step_count))
            env_keys = derive_keys(Stream.ENVIRONMENT, step_count + 1)
            env_state = env.step(env_state, actions, env_keys)
            reward, discount = env_state.time_step.reward, actor.agent.learner.discount
            increments = jnp.stack([reward, jnp.ones_like(reward), reward * discount**step_count])
            totals = select_tree(is_active, add_compensated(*totals, increments), totals)
            coverage = select_tree(is_active, env.compute_coverage(env_state), coverage)
            has_ended = is_active & env_state.time_step.last
            outcomes = _get_successes(env.spec, env_state.time_step)
            successes, is_active = jnp.where(has_ended, outcomes, successes), is_active & ~has_ended
            return _RoundState(
                step_count + 1, is_active, totals, env_state, actors, successes, coverage
            )

        env_state = env.reset(derive_keys(Stream.ENVIRONMENT, 0))
        zeros = jnp.zeros((3, _JAX_ENV_COUNT))
        state = jax.lax.while_loop(
            lambda state: (state.step_count < max_steps) & state.is_active.any() & is_valid(state),
            run_step,
            _RoundState(
                jnp.int32(0),
                jnp.ones(_JAX_ENV_COUNT, bool),
                (zeros, zeros),
                env_state,
                repeat_tree(actor.init(policy_state), _JAX_ENV_COUNT),
                jnp.full(_JAX_ENV_COUNT, np.float32(np.nan)),
                env.compute_coverage(env_state),
            ),
        )
        return state, is_valid(state)

    return jit(run_round, has_pixels=actor.spec.has_pixels)


class JaxEvaluator(Evaluator):
    def __init__(self, actor: Actor, env: JaxEnv, has_coverage: bool) -> None:
        super().__init__(actor, _JAX_ENV_COUNT, has_coverage)
        self._env = env

    def _run_round(
        self, policy_state: PolicyState, policy: int, seed: int, max_steps: int
    ) -> np.ndarray:
        self.on_step()
        run_round = _compile_round(self.actor, self._env, policy)
        state, is_valid = run_round(policy_state, np.uint32(seed), np.int32(max_steps))
        if not is_valid:
            problem = describe_invalid_batch(self._env.spec, state.env_state.time_step)
            raise EnvironmentFaultError(f"step {state.step_count} of an episode: {problem}")
        rows = [state.totals[0], state.is_active, state.successes, state.coverage]
        results = np.vstack([np.asarray(row, float) for row in rows if row is not None])
        self.step_count += int(results[1].sum())
        return results


def make_evaluator(
    actor: Actor,
    factory: EnvironmentFactory,
    config: EvaluationConfig,
    open_env: Callable[[int, int | None], HostVectorEnv],
) -> Evaluator:
    """`open_env` has the parameters of `factory.make_vector_env`."""
    if factory.eval_jax_env:
        return JaxEvaluator(actor, factory.eval_jax_env, factory.has_coverage)
    num_envs = min(config.num_envs, config.eval_episodes, _MAX_HOST_ENV_COUNT)
    num_envs = num_envs if factory.supports_num_envs(num_envs, config.workers) else 1
    num_envs = factory.fixed_num_envs or num_envs
    open_batch = functools.partial(open_env, num_envs, config.workers)
    return HostEvaluator(actor, num_envs, open_batch, factory.spec)
