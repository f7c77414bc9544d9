"""Evaluation during training, and selection of the best policy."""

from typing import NamedTuple

from outrider.envs.base import EnvironmentFactory
from outrider.errors import warn_user
from outrider.inference.actor import PolicyState
from outrider.inference.evaluation import ENDLESS_EPISODE_STEPS, Evaluation, meets_threshold
from outrider.inference.evaluators import Evaluator, StopCondition
from outrider.loggers.base import MetricsRow
from outrider.runtime.prng import Stream
from outrider.training.config import RunConfig

_STEP_BUDGET = 5_000  # an evaluation during training starts no further episode after this many
_MIN_EPISODES = 10  # regardless of the budget, so that one outlier cannot select a policy
_EXPLORER_EPISODES = 5
_TRAINING_STEPS_PER_EVAL_STEP = 3
_MAX_IDENTICAL_EPISODES = 20  # after this many, the episodes are taken to be deterministic
_MIN_HOST_EVAL_PERIOD, _MIN_PIXEL_EVAL_PERIOD = 2_000, 10_000  # steps
_METRIC_NAMES = ("eval_return", "eval_length", "explorer_return", "kept_return")


class SelectionState(NamedTuple):
    next_eval_step: int
    best_score: list[float] | None = None  # see `Evaluation.score`
    best_step: int | None = None
    best_policy: PolicyState | None = None
    best_success_rate: float = 0.0


class PolicySelector:
    """Every candidate runs the same seeds, so that their scores are comparable."""

    def __init__(
        self,
        evaluator: Evaluator,
        env_factory: EnvironmentFactory,
        config: RunConfig,
        saved_state: SelectionState | None = None,
    ) -> None:
        self.evaluator, self._config = evaluator, config
        self.metric_names = _METRIC_NAMES + ("eval_coverage",) * evaluator.has_coverage
        time_limit, is_host = env_factory.max_steps, env_factory.jax_env is None
        self.max_steps = config.eval_max_steps or max(time_limit or 0, ENDLESS_EPISODE_STEPS)
        self._is_max_steps_fixed = bool(config.eval_max_steps or time_limit)
        # A vector step of evaluation counts as no more steps than a vector step of training.
        self._steps_per_vector_step = min(evaluator.num_envs, config.num_envs)
        # All actors are idle while this process evaluates.
        self._cost_multiplier = config.actors if config.actors and is_host else 1
        self._min_period = max(
            env_factory.min_eval_period,
            _MIN_HOST_EVAL_PERIOD * is_host,
            _MIN_PIXEL_EVAL_PERIOD * env_factory.spec.has_pixels,
        )
        self.state = SelectionState(config.eval_every or self._min_period)
        if saved_state and config.eval_every != 0:  # otherwise the policy is the last weights
            self.state = saved_state
        # A saved policy is evaluated again before it is compared: the environment may have changed.
        self._is_score_stale, self._has_warned = True, False

    def has_reached_target(self) -> bool:
        score = self.state.best_score
        return score is not None and meets_threshold(score[0], self._config.target_return)

    def is_due(self, step_count: int) -> bool:
        return self._config.eval_every != 0 and step_count >= self.state.next_eval_step

    def fit_max_steps(self, row: MetricsRow) -> None:
        """Without a time limit, allow for episodes twice as long as those of training."""
        while not self._is_max_steps_fixed and self.max_steps < 2 * row.get("train_length", 0):
            self.max_steps, self._is_score_stale = 2 * self.max_steps, True

    def refresh_score(self) -> None:
        if self._is_score_stale and self.state.best_policy is not None:
            evaluation, _ = self._evaluate_task_policy(self.state.best_policy)
            self._record_score(evaluation)
        self._is_score_stale = False

    def evaluate_candidate(self, candidate: PolicyState, step_count: int) -> MetricsRow:
        """`candidate` becomes the best policy unless an earlier one has a higher score."""
        self.refresh_score()
        evaluation, vector_steps = self._evaluate_task_policy(candidate)
        row = {"eval_return": evaluation.mean_return, "eval_length": evaluation.mean_length}
        if evaluation.success_rate is not None:
            row["eval_success_rate"] = evaluation.success_rate
        if evaluation.mean_coverage is not None:
            row["eval_coverage"] = evaluation.mean_coverage
        if len(self.evaluator.actor.agent.policies) > 1:
            explorer_evaluation, explorer_steps = self._evaluate_explorer(candidate)
            row["explorer_return"] = explorer_evaluation.mean_return
            vector_steps += explorer_steps

        best_score = self.state.best_score
        rank = self._compute_rank(evaluation.score, evaluation.success_rate or 0)
        best_rank = (
            self._compute_rank(best_score, self.state.best_success_rate) if best_score else []
        )
        if best_score is None or rank >= best_rank or not self._config.keep_best:
            self.state = self.state._replace(best_step=step_count, best_policy=candidate)
            self._record_score(evaluation)
            best_score = evaluation.score
        next_eval_step = self._schedule_evaluation(step_count, vector_steps)
        self.state = self.state._replace(next_eval_step=next_eval_step)
        return row | {"kept_return": best_score[0]}

    def _compute_rank(self, score: list[float], success_rate: float) -> list[float]:
        """A policy that reaches `target_return` ranks first, since the run ends with it."""
        return [meets_threshold(score[0], self._config.target_return), success_rate, *score]

    def _record_score(self, evaluation: Evaluation) -> None:
        success_rate = evaluation.success_rate or 0.0
        self.state = self.state._replace(
            best_score=evaluation.score, best_success_rate=success_rate
        )

    def _schedule_evaluation(self, step_count: int, vector_steps: int) -> int:
        if period := self._config.eval_every:
            return step_count + period - step_count % period
        cost = vector_steps * self._steps_per_vector_step * self._cost_multiplier
        return step_count + max(self._min_period, _TRAINING_STEPS_PER_EVAL_STEP * cost)

    def _evaluate_task_policy(self, policy_state: PolicyState) -> tuple[Evaluation, int]:
        config = self._config
        evaluation, vector_steps = self._run_episodes(
            policy_state, 0, config.eval_episodes, self._has_enough_episodes
        )
        if evaluation.cut_episodes and not (config.eval_max_steps or self._has_warned):
            self._has_warned = True
            warn_user(
                f"An evaluation episode was truncated after {self.max_steps:,} steps, so "
                "eval_return covers only those. Declare a time limit, as in "
                "ID:max_episode_steps=1000, or set eval_max_steps."
            )
        return evaluation, vector_steps

    def _evaluate_explorer(self, policy_state: PolicyState) -> tuple[Evaluation, int]:
        policy = len(self.evaluator.actor.agent.policies) - 1
        count = min(max(self.evaluator.num_envs, _EXPLORER_EPISODES), self._config.eval_episodes)
        return self._run_episodes(policy_state, policy, count, lambda x, _: self._is_endless(x))

    def _run_episodes(
        self, policy_state: PolicyState, policy: int, episode_count: int, should_stop: StopCondition
    ) -> tuple[Evaluation, int]:
        seed, stream = self._config.seed, Stream.SELECTION
        return self.evaluator.evaluate(
            policy_state, policy, episode_count, seed, stream, self.max_steps, should_stop
        )

    def _is_endless(self, evaluation: Evaluation) -> bool:
        are_all_truncated = evaluation.cut_episodes == len(evaluation.returns)
        return are_all_truncated and not self._config.eval_max_steps

    def _has_enough_episodes(self, evaluation: Evaluation, vector_steps: int) -> bool:
        episode_count = len(evaluation.returns)
        series = evaluation.returns, evaluation.lengths, evaluation.discounted_returns
        optional_series = evaluation.coverages or (), evaluation.successes or ()
        is_constant = all(len(set(x)) <= 1 for x in (*series, *optional_series))
        if episode_count >= _MAX_IDENTICAL_EPISODES and is_constant:
            return True
        # An evaluation that would end the run uses all its episodes, to limit false positives.
        if meets_threshold(evaluation.mean_return, self._config.target_return):
            return False
        has_min_episodes = episode_count >= _MIN_EPISODES or self._is_endless(evaluation)
        return has_min_episodes and vector_steps * self._steps_per_vector_step >= _STEP_BUDGET
