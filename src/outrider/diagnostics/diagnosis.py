"""Why a run has not solved its task, and the command to try next."""

import shlex
from typing import NamedTuple

import numpy as np

from outrider.agents.registry import DEFAULT_AGENT
from outrider.config import Settings
from outrider.diagnostics.evidence import RunEvidence
from outrider.diagnostics.exploration import Exploration
from outrider.envs.record import NON_LITERAL
from outrider.inference.evaluation import Evaluation, meets_threshold
from outrider.training.config_file import CONFIG_FILE
from outrider.training.run_directory import format_options

_MIN_SUCCESS_RATE = 0.9
_MAX_UNLEARNED_FRACTION = 0.25  # of the range from the worst return to the best
_MAX_EXHAUSTED_GROWTH = 0.02  # recent states, over all
_MIN_NUISANCE_RATIO = 3  # distinct observations, over distinct states
_MAX_VALUE_RATIO = 2  # to the maximum possible return
_MIN_COLLAPSED_EVALUATIONS = 3
_MAX_LISTED_FIELDS = 4
_BASELINES = ("ddqn", "noisy", "r2d2")  # they have no directed exploration
_REACHABILITY_ADVICE = (
    "Check that the reward is reachable within the time limit, and that the observation shows "
    "progress toward it, such as a key in hand."
)


class Diagnosis(NamedTuple):
    title: str
    explanation: str
    command: str


def diagnose_run(evidence: RunEvidence, evaluation: Evaluation | None = None) -> Diagnosis | None:
    """None for a healthy run. A held-out `evaluation` replaces the logged score of its policy."""
    if not (exploration := evidence.exploration):
        return None
    policy_return, success_rate = _get_policy_score(evidence, evaluation)
    threshold = evidence.record.solved_return
    if success_rate is not None and success_rate >= _MIN_SUCCESS_RATE and threshold is None:
        return None
    if policy_return is not None and meets_threshold(policy_return, threshold):
        return None
    if symptom := _describe_instability(evidence, exploration):
        learning_rate = float(f"{evidence.record.agent.settings['learning_rate'] / 10:.3g}")
        command = _format_repeat_command(evidence, {"learning_rate": learning_rate})
        return Diagnosis("unstable", f"{symptom} Lower the step size.", command)
    if not _has_found_reward(evidence, exploration):
        if threshold is None and success_rate is None and (policy_return or 0) > 0:
            return None  # only the greedy policy has found it so far
        return _diagnose_exploration(evidence, exploration)
    if policy_return is None:
        return None
    if threshold is not None:
        symptom = f"Training episodes have reached the threshold of {threshold:.4g}"
    elif success_rate is not None:
        symptom = "Training episodes have succeeded"
    elif _is_below_training(evidence, exploration, policy_return):
        symptom = f"Training episodes have returned up to {exploration.episodes.returns.max():.4g}"
    else:
        return None
    score = f"returns {policy_return:.4g}"
    if threshold is None and success_rate is not None:
        score = f"succeeds in {success_rate:.0%}"
    explanation = (
        f"{symptom}, but the greedy policy {score}. It often follows with more steps. If not, "
        "check that the observation shows what the reward depends on, and that the discount "
        "suits the length of an episode."
    )
    command = _format_resume_command(evidence)
    return Diagnosis("reward found but not learned", explanation, command)


def _get_policy_score(
    evidence: RunEvidence, evaluation: Evaluation | None
) -> tuple[float | None, float | None]:
    """The mean return and the success rate of the run's policy."""
    returns, rates = map(evidence.get_series, ("kept_return", "eval_success_rate"))
    if evaluation:
        has_success = len(rates) or len(evidence.get_series("train_success_rate"))
        return evaluation.mean_return, evaluation.success_rate or (0.0 if has_success else None)
    rates = rates if evidence.record.run.keep_best else rates[-1:]
    return float(returns[-1]) if len(returns) else None, float(rates.max()) if len(rates) else None


def _compute_max_abs_value(settings: Settings, rewards: np.ndarray) -> float:
    """An upper bound, in the units that the agent learns in."""
    magnitudes, max_abs_reward = np.abs(rewards[rewards != 0]), 1.0
    if len(magnitudes) and settings["rewards"] in ("raw", "robust"):
        unit = 1 if settings["rewards"] == "raw" else np.median(magnitudes)
        max_abs_reward = max(1.0, float(magnitudes.max() / unit))
    return max_abs_reward / max(1 - float(settings["discount"]), 1e-4)


def _describe_instability(evidence: RunEvidence, exploration: Exploration) -> str | None:
    max_abs_value = _compute_max_abs_value(evidence.record.agent.settings, exploration.rewards)
    # An early excursion counts too, since it usually leaves the network's units inactive.
    largest_value = np.abs(evidence.get_series("value")).max(initial=0)
    if largest_value > _MAX_VALUE_RATIO * max_abs_value:
        return (
            f"The mean value reached {largest_value:.3g}, where the rewards explain at most "
            f"{max_abs_value:.3g}."
        )
    returns = evidence.get_series("eval_return")
    if len(returns) <= _MIN_COLLAPSED_EVALUATIONS or not len(exploration.episodes.returns):
        return None
    # Two evaluations in a row show that the policy had been learned, and not that it was lucky.
    sustained = np.minimum(returns[:-1], returns[1:])
    peak, later = sustained.max(), returns[sustained.argmax() + 2 :]
    margin = max((peak - returns.min()) / 2, exploration.episodes.returns.std())
    is_low = later < peak - margin
    if is_low.sum() >= max(_MIN_COLLAPSED_EVALUATIONS, len(later) / 2):
        return (
            f"Evaluations reached {peak:.4g}, but {is_low.sum()} of the {len(later)} later ones "
            f"were below {peak - margin:.4g}."
        )
    return None


def _has_found_reward(evidence: RunEvidence, exploration: Exploration) -> bool:
    """Whether any training episode did what the task asks for, as far as that is known."""
    (returns, lengths, is_terminated), rewards = exploration.episodes, exploration.rewards
    if (threshold := evidence.record.solved_return) is not None:
        best_return = np.append(returns, evidence.get_series("train_return")).max(initial=-np.inf)
        return meets_threshold(best_return, threshold)
    if len(rates := evidence.get_series("train_success_rate")):
        return bool(rates.any())
    if evidence.has_positive_reward or not len(rewards):
        return evidence.has_positive_reward
    # With only costs, the reward is a smaller one, or an end to them.
    step_reward = np.median(rewards)
    is_early_end = is_terminated & (returns > step_reward * lengths.max(initial=0) + 1e-6)
    return bool(rewards.max() > step_reward or is_early_end.any())


def _is_below_training(
    evidence: RunEvidence, exploration: Exploration, policy_return: float
) -> bool:
    """A healthy policy beats its own exploring episodes, however random the rewards are."""
    if not len(returns := exploration.episodes.returns):
        return False
    worst = np.append(returns, evidence.get_series("eval_return")).min()
    is_near_worst = policy_return - worst < _MAX_UNLEARNED_FRACTION * (returns.max() - worst)
    return bool(is_near_worst and policy_return <= returns.mean())


def _diagnose_exploration(evidence: RunEvidence, exploration: Exploration) -> Diagnosis:
    record, state_count = evidence.record, len(exploration.state_discovery_steps)
    new_count, observation_count = (
        exploration.count_recent_states(),
        len(exploration.discovery_steps),
    )
    names = [f"{x.field.name} ({x.kind})" for x in exploration.nuisance_fields]
    fields = ", ".join(names[:_MAX_LISTED_FIELDS])
    fields += f" and {len(names) - _MAX_LISTED_FIELDS} more" * (len(names) > _MAX_LISTED_FIELDS)
    is_inflated = observation_count >= _MIN_NUISANCE_RATIO * state_count
    summary = "No training episode has found the reward"
    if record.solved_return is not None:
        summary = f"No training episode has reached the threshold of {record.solved_return:.4g}"
    growth = (
        f"{new_count:,} of the {state_count:,} distinct states first occurred in the last "
        f"{exploration.recent_step_count:,} steps"
    )
    if new_count > max(1, _MAX_EXHAUSTED_GROWTH * state_count):
        explanation = f"{summary}, and {growth}."
        explanation += f" That omits {fields}, which may distract the explorer." * is_inflated
        command = _format_resume_command(evidence)
        return Diagnosis("still finding new states", explanation, command)
    settings = record.agent.settings
    bonus_name = settings.get("bonus", {}).get("name", "custom")
    if is_inflated:
        explanation = (
            f"{summary}. There are {observation_count:,} distinct observations, but without such "
            f"fields only {state_count:,}, which have stopped growing. If the task does not depend "
            f"on them, remove them from the observation. {_REACHABILITY_ADVICE}"
        )
        command = record.format_command("report", evidence.directory, {})
        if bonus_name != "counts" and not record.spec.has_pixels:
            explanation += f" {DEFAULT_AGENT} with bonus=counts is less distracted by such fields."
            command = _format_train_command(evidence, {"agent": DEFAULT_AGENT, "bonus": "counts"})
        return Diagnosis(f"novelty held by field {fields}", explanation, command)
    is_annealed = settings.get("epsilon_start") != settings.get("epsilon_end")
    if is_annealed and exploration.steps[-1] < settings["epsilon_steps"]:
        explanation = (
            f"{summary}, and {growth}. But the agent acts largely at random until step "
            f"{settings['epsilon_steps']:,} (epsilon_steps). {_REACHABILITY_ADVICE}"
        )
        return Diagnosis("too few steps", explanation, _format_resume_command(evidence))
    explanation = f"{summary}, and {growth}, so more steps are unlikely to help."
    explanation += f" {_REACHABILITY_ADVICE}"
    command = record.format_command("report", evidence.directory, {})
    if bonus_name == "none" or ("bonus" not in settings and record.agent.name in _BASELINES):
        explanation += f" If so, {DEFAULT_AGENT} seeks states that this agent does not reach."
        command = _format_train_command(evidence, {"agent": DEFAULT_AGENT})
    return Diagnosis("exploration exhausted", explanation, command)


def _format_resume_command(evidence: RunEvidence) -> str:
    step_count = int(evidence.get_series("steps").max(initial=1))
    steps = max(evidence.record.steps, 2 * step_count)
    return evidence.record.format_resume_command(evidence.directory, {"steps": steps})


def _format_repeat_command(evidence: RunEvidence, changes: Settings) -> str:
    """The same run with `changes`."""
    record, path = evidence.record, evidence.directory / CONFIG_FILE
    if path.exists() and NON_LITERAL.encode() not in path.read_bytes():
        return shlex.join(["outrider", "train", "--config", str(path), *format_options(changes)])
    return _format_train_command(evidence, {"agent": record.agent.name} | changes)


def _format_train_command(evidence: RunEvidence, settings: Settings) -> str:
    """A new run on the same environment."""
    record = evidence.record
    settings = settings | {"steps": record.steps, "seed": record.run.seed}
    if not record.env.has_name:
        return f"outrider.train(env, {', '.join(f'{k}={x!r}' for k, x in settings.items())})"
    options = format_options(settings | {"wrappers": list(record.run.wrappers)})
    return shlex.join(["outrider", "train", record.env.format_inline(), *options])
