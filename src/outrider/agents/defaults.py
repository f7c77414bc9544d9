"""The defaults that depend on the environment. An agent's declared defaults suit vectors."""

from typing import Any, NamedTuple

import numpy as np

from outrider.agents.base import AnyAgent
from outrider.agents.ranger import Ranger
from outrider.config import Settings
from outrider.exploration.bonuses.feature_counts import FeatureCounts
from outrider.exploration.registry import is_builtin_bonus, select_bonus
from outrider.learners.base import NStepLearner
from outrider.learners.q_learning import QLearner
from outrider.learners.sequence_q_learning import SequenceQLearner
from outrider.networks.downscaling import downscale_spec
from outrider.specs import EnvironmentSpec

MIN_USEFUL_REPLAY_SIZE = 20_000
_ATARI_IMAGE_SIZE = 84
_MAX_DEFAULT_REPLAY_BYTES = 2_000_000_000
_MAX_DENSE_CATEGORIES = 4_096

_TRANSITION_DEFAULTS: dict[str, Settings] = {
    "grid": {"hidden": (128,), "learning_rate": 5e-4, "learn_every": 2}
    | {"learning_starts": 1_000, "target_period": 250},
    "pixels": {"hidden": (512,), "dueling": True, "learning_rate": 1e-4, "adam_epsilon": 1.5e-4}
    | {"max_gradient_norm": 10.0, "learn_every": 4, "learning_starts": 10_000}
    | {"target_period": 250, "importance_steps": 10_000_000, "n_step": 1},
}
_SEQUENCE_DEFAULTS: dict[str, Settings] = {
    "grid": {"batch_size": 8, "sequence": 32, "burn_in": 0, "learn_every": 16}
    | {"max_priority_rate": 0.01},
    "pixels": {"hidden": (256,), "lstm": 128, "batch_size": 8, "learn_every": 32}
    | {"learning_rate": 2e-4, "adam_epsilon": 1e-4, "target_period": 250}
    | {"learning_starts": 5_000, "target_rate": 0},
}
_RANGER_EPISODIC_DEFAULTS: Settings = (
    {"grid_encoder": "embedding", "lstm": 64, "sequence": 32, "learn_every": 16}
    | {"explorer_share": 0.25, "explorer_discount": 0.97, "explorer_traces": True}
    | {"repeat_inputs": True, "task_beta_ratio": 0.1, "task_weight": 3.0, "action_gap_limit": None}
    | {"learning_starts": 1_000, "epsilon_steps": 2_000, "target_rate": 0.02}
    | {"priority_exponent": 0.9, "importance_start": 0.4, "importance_end": 0.4}
    | {"replay_size": 500_000}
)
_RANGER_PIXEL_DEFAULTS: Settings = (
    {"image_size": 42, "convolutions": "none", "grid_encoder": "convolution", "hidden": (128,)}
    | {"learning_rate": 3e-4, "batch_size": 16, "sequence": 16, "learn_every": 32}
    | {"replay_size": 250_000, "costly_explorer_ratio": 0.25, "explore_after": 300}
    # The warm-up sets each pixel's statistics.
    | {"standardize_pixels": True, "learning_starts": 5_000, "epsilon_steps": 5_000}
)
# Each sample has one goal, so there are many short ones. With fewer random actions, the achieved
# goals would mostly lie at the limits of the reachable space, where the explorer goes.
_RANGER_GOAL_DEFAULTS: Settings = {
    "hidden": (128,),
    "sequence": 4,
    "batch_size": 32,
    "learn_every": 4,
    "prioritized": False,
} | {"explorer_share": 0.1, "epsilon_end": 0.3, "epsilon_steps": 2_000}
# The papers' settings were chosen for Atari on 256 actors.
_PAPER_DEFAULTS: Settings = (
    {"hidden": (512,), "lstm": 512, "batch_size": 64, "sequence": 80, "discount": 0.997}
    | {"learning_rate": 1e-4, "rewards": "raw", "layer_norm": False, "frames": 1}
    | {"cut_returns": False, "trace_decay": 0.95, "advantage_learning": 0, "target_rate": 0}
    | {"zero_head": False, "max_priority_rate": 0, "grid_encoder": "convolution"}
)
_NGU_PAPER_DEFAULTS: Settings = (
    {"burn_in": 0, "target_period": 1_500, "adam_epsilon": 1e-4, "family": 32}
    | {"replay_size": 5_000_000, "learning_starts": 250_000, "learn_every": 13_300}
    | {"explorer_discount": 0.99, "importance_start": 0, "importance_end": 0}
    | {"bonus_relative": False, "bonus_clip": 0, "cross_training": False}
    | {"returns": "retrace", "pure_explorer": False}
    | {"bonus.learning_rate": 5e-4, "bonus.rnd_outputs": 128, "bonus.kernel_epsilon": 1e-4}
    | {"bonus.weight_decay": 1e-5, "bonus.capacity": 30_000}
)


class DefaultsContext(NamedTuple):
    agent: AnyAgent  # with the user's settings applied
    spec: EnvironmentSpec
    adapter_defaults: Settings
    time_limit: int | None

    @property
    def relabels_goals(self) -> bool:
        return bool(self.get_value("hindsight_share", self.adapter_defaults))

    @property
    def has_clipped_rewards(self) -> bool:
        return self.adapter_defaults.get("rewards") == "clip"

    @property
    def is_paper(self) -> bool:
        return self.agent.get_settings().get("preset") == "paper"

    def get_value(self, name: str, defaults: Settings) -> Any:
        """The value that the setting `name` will have under `defaults`."""
        value = self.agent.get_settings()[name]
        return value if name in self.agent.overrides else defaults.get(name, value)


def combine_defaults(context: DefaultsContext, method_defaults: Settings) -> Settings:
    """`method_defaults`, with those that follow from the learner and the environment."""
    agent, spec = context.agent, context.spec
    defaults = _add_learner_defaults(context, method_defaults)
    # With sparse updates, a moving average would skip the rows that a batch does not read.
    is_sparse = context.get_value("sparse_updates", defaults)
    is_periodic = is_sparse or "target_period" in agent.overrides
    if is_periodic and isinstance(agent.learner, NStepLearner):
        defaults["target_rate"] = 0
    has_custom_input = agent.network.encoder or (agent.bonus and not is_builtin_bonus(agent.bonus))
    if has_custom_input:  # its code may assume the environment's shapes
        defaults["image_size"] = 0
    elif _get_max_replay_size(spec) < MIN_USEFUL_REPLAY_SIZE:
        defaults.setdefault("image_size", _ATARI_IMAGE_SIZE)
    if spec.actions.has_ordinal_parts:  # a neighboring value would evade any penalty on repeats
        defaults |= {"repeat_penalty": 0, "repeat_inputs": False, "trail": 1}
    if context.is_paper:
        return defaults
    if context.relabels_goals and context.time_limit:  # every sample then has a reward nearby
        defaults["discount"] = min(max(1 - 5 / context.time_limit, 0.95), 0.99)
    image_size = context.get_value("image_size", defaults)
    max_replay_size = _get_max_replay_size(downscale_spec(spec, image_size))
    replay_size = context.get_value("replay_size", defaults)
    return defaults | {"replay_size": min(replay_size, max_replay_size)}


def _get_max_replay_size(spec: EnvironmentSpec) -> int:
    return _MAX_DEFAULT_REPLAY_BYTES // spec.observation_bytes


def _add_learner_defaults(context: DefaultsContext, method_defaults: Settings) -> Settings:
    agent, spec, adapter_defaults, _ = context
    defaults = ({"replay_size": 250_000} if spec.has_pixels else {}) | adapter_defaults
    if sum(sum(part.counts) for part in spec.parts) > _MAX_DENSE_CATEGORIES:
        defaults["sparse_updates"] = True

    if isinstance(agent.learner, SequenceQLearner):
        defaults |= _get_sequence_defaults(context) | method_defaults
        sequence = context.get_value("sequence", defaults)
        return defaults | {"overlap": min(sequence // 2, sequence - 2)}

    if not isinstance(agent.learner, QLearner):
        return defaults | method_defaults

    defaults |= _TRANSITION_DEFAULTS.get(spec.kind, {})
    if context.has_clipped_rewards:  # they need neither of the last two, which cost network passes
        defaults |= {"huber": True, "cut_returns": False, "advantage_learning": 0.0}
    defaults |= method_defaults
    if agent.network.lstm:
        # 8 sequences of 16 steps are 4 batches of 32 transitions, so the replay ratio is the same.
        learn_every = 4 * defaults.get("learn_every", agent.replay.learn_every)
        defaults |= {"batch_size": 8, "learn_every": learn_every}
    return defaults


def _get_sequence_defaults(context: DefaultsContext) -> Settings:
    agent, spec = context.agent, context.spec
    defaults = dict(_SEQUENCE_DEFAULTS.get(spec.kind, {}))
    # Integers in a small image are usually category codes. Pooling needs a convolution.
    has_codes = all(np.issubdtype(x.dtype, np.integer) for x in spec.parts if x.kind == "grid")
    if spec.kind == "grid" and has_codes and agent.network.pooling == "off":
        defaults["grid_encoder"] = "embedding"
    if "n_step" in agent.overrides:
        defaults["returns"] = "n-step"
    return defaults


def get_ddqn_defaults(context: DefaultsContext) -> Settings:
    if context.spec.has_pixels:
        return {"epsilon_steps": 1_000_000, "epsilon_end": 0.01}
    return {"epsilon_steps": 100_000} if context.spec.kind == "grid" else {}


def get_edqn_defaults(context: DefaultsContext) -> Settings:
    # Layer norm stops values from growing by extrapolation between continuous inputs. On
    # categories there is none, and it removes the TD errors that mark an unvisited one.
    has_vector = any(part.kind == "vector" for part in context.spec.parts)
    defaults: Settings = {"layer_norm": has_vector}
    if has_vector and context.spec.kind == "vector":  # on categories, these slow Deep Sea
        defaults |= {"benchmark_share": 0.5, "explorer_discount": 1, "target_rate": 0.05}
    return defaults


def get_scout_defaults(context: DefaultsContext) -> Settings:
    defaults: Settings = {}
    if "benchmark_share" in context.agent.overrides:
        defaults["frequent_reward_share"] = context.agent.get_settings()["benchmark_share"]
    if context.spec.kind == "grid":
        defaults |= {"target_period": 25}
    if context.spec.has_pixels:
        defaults |= {"convolutions": "light", "standardize_pixels": True, "hidden": (256,)}
        defaults |= {"learning_rate": 1.5e-4, "n_step": 5}
        defaults |= {"priority_exponent": 0.5, "target_period": 500}
        defaults |= {"epsilon_steps": 10_000}  # the warm-up sets each pixel's statistics
    if context.has_clipped_rewards:  # so none is an outlier
        defaults |= {"importance_start": 0.5, "importance_end": 0.5}
    return defaults


def get_ranger_defaults(context: DefaultsContext) -> Settings:
    agent, spec = context.agent, context.spec
    assert isinstance(agent, Ranger)
    defaults = dict(_RANGER_EPISODIC_DEFAULTS) if agent.has_episodic_defaults(spec) else {}
    if not defaults and (spec.actions.is_factored or context.relabels_goals):
        defaults["max_explorer_value"] = 1  # optimism cannot exceed it, but extrapolation does
        defaults |= _RANGER_GOAL_DEFAULTS if context.relabels_goals else {}
    if spec.has_pixels:
        defaults |= _RANGER_PIXEL_DEFAULTS
        defaults["frames"] = min(2, context.adapter_defaults.get("frames", 1))
        if select_bonus(agent.bonus, spec).name == FeatureCounts.name:  # others are rarely 0
            defaults["randomize_after"] = 32
        if agent.network.pooling != "off":  # it needs a feature map
            defaults["convolutions"] = "light"
    return defaults


def get_boot_defaults(context: DefaultsContext) -> Settings:
    # Each member has its own convolutions, so images get fewer members and smaller batches.
    image_defaults = {"members": 10, "batch_size": 32, "prior_scale": 5.0}
    return {} if context.spec.kind == "vector" else image_defaults


def get_r2d2_defaults(context: DefaultsContext) -> Settings:
    defaults = _PAPER_DEFAULTS | {"burn_in": 40, "target_period": 2_500, "adam_epsilon": 1e-3}
    defaults |= {"replay_size": 4_000_000, "learning_starts": 50_000, "learn_every": 3_400}
    defaults |= {"frames": context.adapter_defaults.get("frames", 1), "returns": "n-step"}
    return defaults if context.is_paper else {}


def get_ngu_defaults(context: DefaultsContext) -> Settings:
    return _PAPER_DEFAULTS | _NGU_PAPER_DEFAULTS if context.is_paper else {}


def get_rnd_defaults(context: DefaultsContext) -> Settings:
    return get_ngu_defaults(context) | {"family": 2}


def get_agent57_defaults(context: DefaultsContext) -> Settings:
    paper_defaults = {"sequence": 160, "discount": 0.9999}
    return get_ngu_defaults(context) | paper_defaults if context.is_paper else {}
