"""Scoring a policy on complete, held-out episodes."""

import contextlib
import functools
import math

from outrider.config import parse_count, parse_seed
from outrider.envs.base import EnvironmentFactory
from outrider.errors import warn_user
from outrider.inference.evaluation import ENDLESS_EPISODE_STEPS, Evaluation, EvaluationConfig
from outrider.inference.evaluators import make_evaluator
from outrider.inference.policy import Policy
from outrider.loggers.progress import open_progress_bar
from outrider.runtime.precision import use_32_bits
from outrider.runtime.prng import Stream

_MAX_EPISODE_STEPS = 100_000  # unless the environment declares a longer limit
_PROGRESS_PERIOD_STEPS = 100


@use_32_bits()
def score_policy(
    policy: Policy,
    env_factory: EnvironmentFactory,
    config: EvaluationConfig,
    episodes: int,
    seed: int | None = None,
    *,
    step_budget: float = math.inf,
    progress: bool = False,
) -> Evaluation:
    """Run episodes whose seeds neither training nor policy selection has used.

    No episode starts after `step_budget` steps. `eval_max_steps` does not apply, because a
    truncated episode can have a higher return than a complete one.
    """
    episodes = parse_count("episodes", episodes)
    seed = config.seed if seed is None else parse_seed("seed", seed)
    evaluator = make_evaluator(policy.actor, env_factory, config, env_factory.make_vector_env)
    with (
        contextlib.closing(env_factory),
        contextlib.closing(evaluator),
        open_progress_bar("evaluating", episodes, is_visible=progress) as update_progress,
    ):
        next_update_step = 0

        def report_progress() -> None:
            nonlocal next_update_step
            if evaluator.step_count >= next_update_step:
                next_update_step = evaluator.step_count + _PROGRESS_PERIOD_STEPS
                update_progress(evaluator.episode_count, f"{evaluator.step_count:,} steps")

        def is_over_budget(*_: object) -> bool:
            return evaluator.step_count >= step_budget

        evaluator.on_step = report_progress
        evaluate = functools.partial(
            evaluator.evaluate, policy.state, policy.index, episodes, seed, Stream.SCORING
        )
        max_steps = max(env_factory.max_steps or 0, _MAX_EPISODE_STEPS)
        evaluation, _ = evaluate(
            max_steps, lambda result, _: result.cut_episodes > 0 or is_over_budget()
        )
        if evaluation.cut_episodes:
            evaluator.episode_count = 0
            evaluation, _ = evaluate(ENDLESS_EPISODE_STEPS, is_over_budget)
            warn_user(
                f"An episode had not ended after {max_steps:,} steps, so this score covers only "
                f"the first {ENDLESS_EPISODE_STEPS:,} steps of each: {evaluation.cut_episodes} of "
                f"{len(evaluation.returns)} were truncated. Declare a time limit, as in "
                "ID:max_episode_steps=1000."
            )
        update_progress(episodes, f"{evaluator.step_count:,} steps")
    return evaluation
