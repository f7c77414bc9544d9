import dataclasses
import json

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.spaces.utils import flatten
from support.inspection import make_spec

from outrider import UsageError
from outrider.envs.validation import InvalidValueError, ObservationValidator
from outrider.specs import EnvironmentSpec

MIXED_SPACE = Dict(
    move=Box(np.float32([0, -0.1]), np.float32([8, 0.3])),
    tool=Tuple([Discrete(3, start=5), MultiBinary(2)]),
)


@pytest.mark.parametrize(
    "space",
    [
        MIXED_SPACE,
        Box(-0.1, 0.7, (2, 3)),
        Box(-1, 1, (), np.float64),
        Box(2, 2, (1,)),
        Box(-500, 500, (2,), np.int32),
        MultiDiscrete(np.full(30, 10)),
        MultiBinary((8, 8)),
        Dict({0: Discrete(2), 1: Discrete(3)}),
    ],
    ids=str,
)
def test_every_decoded_action_is_in_its_space(space):
    spec, generator = make_spec(Discrete(2), space), np.random.default_rng(0)
    assert EnvironmentSpec.from_json(json.loads(json.dumps(dataclasses.asdict(spec)))) == spec
    for _ in range(100):
        action = spec.actions.sample(generator)
        assert space.contains(spec.actions.decode(action.tolist()))
    traced = jax.jit(lambda x: spec.actions.decode_traced(x))(action)
    assert flatten(space, traced) == pytest.approx(flatten(space, spec.actions.decode(action)))


def test_box_values_are_equally_spaced_and_include_both_bounds():
    actions = make_spec(Discrete(2), MIXED_SPACE, action_bins=5).actions
    assert (actions.counts, actions.count) == ((5, 5, 3, 2, 2), 17)
    action = actions.decode([1, 4, 2, 0, 1])
    assert action["move"].tolist() == [2, np.float32(0.3)]
    assert (action["tool"][0], action["tool"][1].tolist()) == (7, [0, 1])
    assert make_spec(Discrete(2), Box(0, 3, (2,), int)).actions.counts == (4, 4)


def test_only_few_combinations_have_one_value_each():
    assert make_spec(Discrete(2), MultiDiscrete([64, 64])).num_actions == 64 * 64
    assert make_spec(Discrete(2), MultiDiscrete([64, 65])).num_actions == 64 + 65
    assert make_spec(Discrete(2), MultiBinary(3), factored_actions=True).num_actions == 6


@pytest.mark.parametrize(
    "mask",
    [
        [0, 1, 1, 1, 0, 1, 1],
        {"move": None, "tool": ([0, 1, 1], ([1, 0], [1, 1]))},
        ([0, 1, 1], np.array([[1, 0], [1, 1]])),
    ],
)
def test_a_factored_mask_covers_the_discrete_components(mask):
    spec = make_spec(Discrete(2), MIXED_SPACE, has_mask=True, action_bins=2)
    flags = ObservationValidator(spec).validate_mask(mask)
    assert flags.tolist() == [1, 1, 1, 1, 0, 1, 1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("mask", "message"),
    [([1, 1, 1, 0, 0, 1, 1], "allows no action"), ([1] * 11, "each of the 7 values")],
)
def test_an_invalid_factored_mask_is_refused(mask, message):
    spec = make_spec(Discrete(2), MIXED_SPACE, has_mask=True, action_bins=2)
    with pytest.raises(InvalidValueError, match=message):
        ObservationValidator(spec).validate_mask(mask)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Box(-np.inf, np.inf, (2,)), "unbounded.*TransformAction"),
        (Box(0, np.finfo("f").max, (2,)), "unbounded"),
        (Tuple([Discrete(2), Text(4)]), "not supported"),
        (MultiBinary(10**6), "1,000,000 components"),
        (Discrete(5_000), "too many values"),
        (Dict(a=Discrete(2), b=Dict()), "not supported"),
    ],
)
def test_an_unsupported_action_space_is_refused(space, message):
    with pytest.raises(UsageError, match=message):
        make_spec(Discrete(2), space)
