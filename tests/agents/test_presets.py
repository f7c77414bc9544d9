"""The published settings and the defaults of the recurrent agents."""

import dataclasses

import numpy as np
import pytest
from gymnasium import spaces
from support.inspection import make_spec

from outrider import make_agent
from outrider.agents.registry import resolve_agent
from outrider.envs.adapters.atari import AtariFactory

PIXEL_SPEC = make_spec(spaces.Box(0, 255, (84, 84), np.uint8), spaces.Discrete(18))
ATARI_SPEC = dataclasses.replace(PIXEL_SPEC, is_atari=True)

SHARED = {"lstm": 512, "hidden": (512,), "dueling": True, "layer_norm": False, "batch_size": 64}
SHARED |= {"sequence": 80, "overlap": 40, "discount": 0.997, "rewards": "raw", "rescale": True}
SHARED |= {"learning_rate": 1e-4, "max_gradient_norm": 40, "epsilon": 0.4, "epsilon_spread": 7}
SHARED |= {"prioritized": True, "priority_exponent": 0.9, "priority_mix": 0.9}
SHARED |= {"advantage_learning": 0, "target_rate": 0, "zero_head": False, "max_priority_rate": 0}
R2D2 = SHARED | {"burn_in": 40, "returns": "n-step", "n_step": 5, "target_period": 2_500}
R2D2 |= {"frames": 4, "importance_start": 0.6, "importance_end": 0.6, "replay_size": 4_000_000}
NGU = SHARED | {"burn_in": 0, "returns": "retrace", "trace_decay": 0.95, "target_epsilon": 0.01}
NGU |= {"frames": 1, "target_period": 1_500, "adam_epsilon": 1e-4, "replay_size": 5_000_000}
NGU |= {"family": 32, "bonus_weight": 0.3, "explorer_discount": 0.99, "cross_training": False}
NGU |= {"bonus_relative": False, "bonus_clip": 0, "importance_start": 0, "importance_end": 0}
NGU |= {"pure_explorer": False}
AGENT57 = NGU | {"sequence": 160, "overlap": 80, "discount": 0.9999}
AGENT57 |= {"bandit_window": 160, "bandit_epsilon": 0.5, "bandit_optimism": 1}
EPISODIC = {"size": 32, "neighbours": 10, "capacity": 30_000, "kernel_epsilon": 1e-4}
EPISODIC |= {"cluster_distance": 0.008, "pseudo_count": 1e-3, "max_similarity": 8}
EPISODIC |= {"lifelong_limit": 5, "learning_rate": 5e-4, "weight_decay": 1e-5}


def make_paper_agent(name, **settings):
    return resolve_agent(
        make_agent(name, preset="paper", **settings),
        ATARI_SPEC,
        27_000,
        AtariFactory.default_settings,
    )


def get_pixel_standardization(agent):
    """Whether `Observation.scaled` and `Observation.fixed` are standardized per pixel."""
    preprocessor = agent.make_preprocessor(PIXEL_SPEC)
    return preprocessor.config.standardize_pixels, preprocessor.standardize_fixed_pixels


def get_values(settings, names):
    return {name: getattr(settings, name) for name in names}


@pytest.mark.parametrize(
    ("name", "published"), [("r2d2", R2D2), ("ngu", NGU), ("agent57", AGENT57)]
)
def test_paper_preset_has_published_values(name, published):
    assert get_values(make_paper_agent(name), published) == published


@pytest.mark.parametrize("name", ["ngu", "agent57"])
def test_paper_preset_configures_bonus(name):
    assert get_values(make_paper_agent(name).bonus, EPISODIC) == EPISODIC


def test_user_settings_override_only_their_preset_values():
    agent = make_paper_agent("ngu", sequence=20, lstm=32, **{"bonus.neighbours": 5})
    assert get_values(agent, NGU) == NGU | {"sequence": 20, "overlap": 10, "lstm": 32}
    assert get_values(agent.bonus, EPISODIC) == EPISODIC | {"neighbours": 5}


def test_pixel_defaults_of_episodic_bonus_apply_to_any_agent():
    for name in ("ngu", "edqn:bonus=episodic"):
        agent = resolve_agent(make_agent(name), PIXEL_SPEC)
        assert (agent.bonus.learning_rate, agent.bonus.weight_decay) == (5e-4, 1e-5)
        assert get_pixel_standardization(agent) == (False, True)
    assert resolve_agent(make_agent("ngu:bonus.weight_decay=0"), PIXEL_SPEC).bonus.weight_decay == 0
    assert get_pixel_standardization(make_agent("edqn")) == (False, False)


def make_grid_spec(dtype):
    return make_spec(spaces.Box(0, 1, (7, 7, 3), dtype), spaces.Discrete(7))


@pytest.mark.parametrize("name", ["ngu", "agent57"])
def test_r2d2_has_same_learner_network_and_replay(name):
    agent, baseline = (
        resolve_agent(make_agent(x), make_grid_spec(np.uint8)) for x in (name, "r2d2")
    )
    components = ["learner", "network", "replay", "behavior"]
    assert get_values(agent, components) == get_values(baseline, components)


@pytest.mark.parametrize(
    ("agent", "dtype", "expected"),
    [
        ("ngu", np.uint8, "embedding"),
        ("ngu", np.float32, "convolution"),
        ("ngu:pooling=only", np.uint8, "convolution"),
        ("ngu:preset=paper", np.uint8, "convolution"),
    ],
)
def test_default_grid_encoder_embeds_integer_codes(agent, dtype, expected):
    assert resolve_agent(make_agent(agent), make_grid_spec(dtype)).grid_encoder == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("peng", 0.02)),
        ({"n_step": 3}, ("n-step", 0.02)),
        ({"target_period": 20}, ("peng", 0)),
        ({"sparse_updates": True}, ("peng", 0)),
    ],
)
def test_user_setting_selects_method_that_reads_it(settings, expected):
    agent = resolve_agent(make_agent("r2d2", **settings), make_grid_spec(np.uint8))
    assert (agent.returns, agent.target_rate) == expected


@pytest.mark.parametrize(
    ("name", "space", "expected"),
    [
        ("edqn", spaces.Box(0, 1, (2,)), (0.5, 1)),
        ("edqn", spaces.Discrete(5), (0.25, 0.9)),
        ("edqn-paper", spaces.Box(0, 1, (2,)), (0, 1)),
    ],
)
def test_edqn_defaults_depend_on_observation_kind(name, space, expected):
    agent = resolve_agent(make_agent(name), make_spec(space, spaces.Discrete(2)))
    assert (agent.benchmark_share, agent.explorer_discount) == expected
