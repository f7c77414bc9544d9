import dataclasses
import json
import re

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from support.inspection import SMALL_SETTINGS, make_spec, run_driver
from support.probe_envs import SampledSpaceEnv

import outrider
from outrider import UsageError
from outrider.envs.validation import InvalidValueError, ObservationValidator, validate_reward
from outrider.specs import EnvironmentSpec

BINARY_SPACE = Discrete(2)
ACTION_SPACE = MultiDiscrete([[2, 3], [1, 2]], start=[[0, -1], [5, 10]])


def make_nested_space():
    inner = Dict(z=Discrete(3, start=-1), a=MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [0, 9]]))
    boxes = [
        Box(0, 1, (3,), bool),
        Box(-np.inf, np.inf, (2,), np.float64),
        Box(1e12, 2e12, ()),
        Box(-5, 5, (2, 2), np.int64),
    ]
    return Dict(
        pixels=Box(0, 255, (2, 36, 40), np.uint8),
        nested=Dict(inner=inner, flags=MultiBinary([2, 3])),
        boxes=Tuple(boxes),
        grid=Box(0, 1, (5, 6, 2), np.float16),
    )


def test_spec_lists_each_leaf_with_kind_and_dtype_in_sorted_order():
    spec = make_spec(make_nested_space(), ACTION_SPACE)
    assert [(part.path, part.kind, part.dtype) for part in spec.parts] == [
        (("boxes", 0), "vector", "bool"),
        (("boxes", 1), "vector", "float32"),
        (("boxes", 2), "vector", "float32"),
        (("boxes", 3), "vector", "float32"),
        (("grid",), "grid", "float32"),
        (("nested", "flags"), "vector", "bool"),
        (("nested", "inner", "a"), "category", "int32"),
        (("nested", "inner", "z"), "category", "int32"),
        (("pixels",), "pixels", "uint8"),
    ]
    assert EnvironmentSpec.from_json(json.loads(json.dumps(dataclasses.asdict(spec)))) == spec


class RecordingEnv(SampledSpaceEnv):
    def __init__(self):
        super().__init__(make_nested_space(), ACTION_SPACE)
        self.observations = []

    def reset(self, **arguments):
        return self.record_observation(super().reset(**arguments))

    def step(self, action):
        return self.record_observation(super().step(action))

    def record_observation(self, result):
        self.observations.append(result[0])
        return result


SETTINGS = SMALL_SETTINGS | {
    "learn_every": 4,
    "batch_size": 2,
    "epsilon_start": 1,
    "epsilon_end": 1,
}


def test_every_observation_kind_is_stored_unchanged_and_trains():
    instances = []
    state, (items,) = run_driver(
        lambda: instances.append(RecordingEnv()) or instances[-1], "ddqn", 120, **SETTINGS
    )
    env = instances[-1]
    for part, stored in zip(
        make_spec(make_nested_space(), BINARY_SPACE).parts, items.step.observation, strict=True
    ):
        expected = np.array(
            [part.get_leaf(observation) for observation in env.observations], part.dtype
        )
        assert stored.dtype == part.dtype and (stored == expected).all(), part.name
    assert len(np.unique(env.received_actions, axis=0)) == 12
    assert (
        0 < state.metrics.compute_row()["loss"] < 10
    )  # the reward is always 0, despite inputs of 1e12


def test_loaded_policy_reads_every_kind_and_decodes_its_action(tmp_path):
    run = outrider.train(RecordingEnv, "ddqn", steps=30, out=tmp_path, eval_every=0, **SETTINGS)
    policy, observation = outrider.load(tmp_path), make_nested_space().sample()
    values = policy.q_values(observation)
    assert (values == run.policy.q_values(observation)).all()
    digits = np.reshape(np.unravel_index(values.argmax(), (2, 3, 1, 2)), (2, 2))
    assert policy.act(observation).tolist() == (digits + ACTION_SPACE.start).tolist()


@pytest.mark.parametrize(
    ("shape", "channels", "kind", "image"),
    [
        ((3, 64, 64), "auto", "pixels", (64, 64, 3)),
        ((64, 64, 3), "auto", "pixels", (64, 64, 3)),
        ((4, 84, 84), "auto", "pixels", (84, 84, 4)),
        ((84, 84), "auto", "pixels", (84, 84, 1)),
        ((4, 84, 84, 3), "auto", "pixels", (84, 84, 12)),
        ((210, 160, 3), "auto", "pixels", (210, 160, 3)),
        ((3, 210, 160), "auto", "pixels", (210, 160, 3)),
        ((16, 16, 3), "auto", "grid", (16, 16, 3)),
        ((7, 7, 20), "auto", "grid", (7, 7, 20)),
        ((20, 7, 7), "auto", "grid", (7, 7, 20)),
        ((10, 10, 10), "auto", "grid", (10, 10, 10)),
        ((6, 8, 10), "auto", "grid", (8, 10, 6)),
        ((6, 8, 10), "last", "grid", (6, 8, 10)),
        ((10, 8, 6), "first", "grid", (8, 6, 10)),
        ((64, 64, 3), "none", "vector", None),
        ((4, 4, 4), "auto", "vector", None),
        ((5, 7), "auto", "vector", None),
    ],
)
def test_image_axes_are_inferred_from_shape_and_channels(shape, channels, kind, image):
    (part,) = make_spec(Box(0, 255, shape, np.uint8), BINARY_SPACE, channels=channels).parts
    assert (part.kind, part.image_shape if part.is_image else None) == (kind, image)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Discrete(3, start=-1), [-1, 0, 1]),
        (MultiDiscrete([2, 2], start=[1, 7]), [[1, 7], [1, 8], [2, 7], [2, 8]]),
        (MultiBinary(2), [[0, 0], [0, 1], [1, 0], [1, 1]]),
    ],
)
def test_action_indices_decode_to_actions_of_the_space(space, expected):
    action_spec = make_spec(BINARY_SPACE, space).actions
    actions = [action_spec.decode(index) for index in range(action_spec.count)]
    assert np.array(actions).tolist() == expected
    assert all(map(space.contains, actions))


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (
            Dict(log=Sequence(BINARY_SPACE)),
            BINARY_SPACE,
            r"observation\['log'\] is a Sequence space",
        ),
        (Discrete(10**7), BINARY_SPACE, "10,000,000 categories"),
        (Discrete(2, start=2**40), BINARY_SPACE, "Number its values from 0"),
        (Dict(), BINARY_SPACE, "has no numeric values"),
    ],
)
def test_unsupported_space_is_rejected_with_a_hint(observations, actions, message):
    with pytest.raises(UsageError, match=message):
        make_spec(observations, actions)


def test_text_observation_is_omitted_with_a_warning():
    with pytest.warns(UserWarning, match=r"observation\['goal'\] is text"):
        spec = make_spec(Dict(goal=Text(5), cell=BINARY_SPACE), BINARY_SPACE)
    assert [part.path for part in spec.parts] == [("cell",)]


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Box(-np.inf, np.inf, (2,)), [0, np.inf], "observation['x'][1] is inf"),
        (Box(0, 1, (2,)), [np.nan, 0], "observation['x'][0] is nan"),
        (Box(0, 1, (2,)), [0], "has shape (1,), not (2,)"),
        (Box(0, 1, (2,)), [0, [1]], "is not an array of numbers"),
        (Box(0, 255, (1,), np.uint8), [256], "is 256, outside [0, 255]"),
        (Discrete(3, start=1), 0, "is 0, outside [1, 3]"),
        (Discrete(3), 1.5, "has non-integer values"),
        (Discrete(3), None, "is not an array of numbers"),
    ],
)
def test_value_outside_its_space_error_names_the_field(space, value, message):
    space = Dict(x=space)
    with pytest.raises(InvalidValueError, match=re.escape(message)):
        ObservationValidator(make_spec(space, BINARY_SPACE), space).validate_observation(
            {"x": value}
        )


def test_float64_at_the_bound_of_a_float32_space_is_accepted():
    space = Box(-0.7, 0.7, (2,))
    (value,) = ObservationValidator(make_spec(space, BINARY_SPACE), space).validate_observation(
        np.array([-0.7, 0.7])
    )
    assert value.tolist() == np.float32([-0.7, 0.7]).tolist()


def test_reward_must_be_one_finite_number():
    assert [validate_reward(r) for r in (True, np.int8(-2), np.array([0.5]))] == [1, -2, 0.5]
    for invalid_reward in (np.nan, 1e39, None, np.zeros(2)):
        with pytest.raises(InvalidValueError, match="reward"):
            validate_reward(invalid_reward)


def test_flat_and_per_component_masks_are_equivalent():
    validator = ObservationValidator(make_spec(BINARY_SPACE, ACTION_SPACE, has_mask=True))
    component_masks = tuple(
        tuple(map(np.int8, row)) for row in [([0, 1], [1, 0, 1]), ([1], [1, 0])]
    )
    assert ACTION_SPACE.contains(
        ACTION_SPACE.sample(component_masks)
    )  # this is Gymnasium's native format
    allowed = validator.validate_mask(component_masks)
    assert np.flatnonzero(allowed).tolist() == [6, 10]
    for flat in (allowed, allowed.tolist(), tuple(allowed.astype(int)), allowed.reshape(2, 3, 2)):
        assert (validator.validate_mask(flat) == allowed).all()


@pytest.mark.parametrize(
    "mask", [[1] * 4, [2] * 6, [0] * 6, None, (), (np.ones(3), np.ones(2))], ids=str
)
def test_invalid_mask_is_rejected(mask):
    with pytest.raises(InvalidValueError, match="action_mask"):
        ObservationValidator(
            make_spec(BINARY_SPACE, MultiDiscrete([2, 3]), has_mask=True)
        ).validate_mask(mask)
