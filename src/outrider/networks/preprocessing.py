"""Conversion of raw time steps to network inputs: frame stacking and normalization."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from outrider.config import Config, setting
from outrider.networks.observation_views import (
    center_pixels,
    compute_levels,
    get_cell_shape,
    is_byte_image,
    list_frames,
    normalize_part,
    quantize_part,
    reshape_part,
    split_cells,
    stack_images,
)
from outrider.networks.quantization import Quantizer
from outrider.ops.reward_scale import RewardScale, StepReward
from outrider.ops.running_statistics import FeatureStatistics
from outrider.ops.value_transforms import ValueTransform
from outrider.runtime.compilation import optimization_barrier
from outrider.runtime.pytree import index_tree, select_tree
from outrider.specs import EnvironmentSpec, ObservationSpec, RawTimeStep, TimeStep

type Features = tuple[Array, ...]
"""One array for each part: floats [..., n], codes from 0 [..., n], or images [..., h, w, c]."""


class Observation(NamedTuple):
    """The input of agents and bonuses. XLA removes whichever view is unused."""

    scaled: Features  # the frame stack, standardized by running statistics
    # The newest frame, with statistics that are frozen once learning starts. It is for novelty
    # measures, which would mistake a drift in the statistics for a new observation.
    fixed: Features
    history_index: Array | None = None  # in the flattened `History` of a recurrent batch
    # These two are set only with `Preprocessor.has_symbols`.
    symbols: Features = ()  # [..., cells, channels], see `Quantizer`
    previous_action: Array | None = None  # only while acting
    levels: Features = ()  # with `Preprocessor.has_levels`: see `compute_levels`


type AgentTimeStep = TimeStep[Observation, Array]
"""A preprocessed time step, whose reward is in reward units."""


@dataclass(frozen=True, kw_only=True)
class PreprocessingConfig(Config):
    frames: int = setting(1, "observations stacked as one input", minimum=1, maximum=32)
    image_size: int = setting(
        0, "downscale large images to about this many pixels squared; 0 is off", minimum=0
    )
    standardize: bool = setting(True, "standardize observations by their running statistics")
    standardize_pixels: bool = setting(False, "also standardize large uint8 images, per pixel")
    rewards: Literal["robust", "scale", "clip", "raw"] = setting(
        "robust", "divide rewards by a typical one or by the largest, clip them to ±1, or neither"
    )
    min_reward_unit: float = 0.0  # with rewards="robust"


class NormalizerState(NamedTuple):
    batch_count: Array
    running: tuple[FeatureStatistics | None, ...]  # for each part
    fixed: tuple[FeatureStatistics | None, ...]
    max_abs_reward: Array
    reward_scale: RewardScale | None = None  # with rewards="robust"
    quantizers: tuple[Quantizer | None, ...] = ()  # for each part, if there are symbols
    step_reward: StepReward | None = None  # with `centering_discount`; frozen like `fixed`


@dataclass(frozen=True)
class Preprocessor:
    spec: EnvironmentSpec
    config: PreprocessingConfig
    # Standardize `Observation.fixed` per pixel, or a static background dominates its novelty.
    standardize_fixed_pixels: bool = False
    has_symbols: bool = False
    has_levels: bool = False
    embeds_grids: bool = False  # `Observation.scaled` then holds a small image's symbols
    # With `standardize_pixels`, all pixels share one scale, and earlier frames become differences.
    centers_pixels: bool = False
    # With this γ, an output of 0 is the value of receiving the most frequent reward forever.
    centering_discount: float | None = None
    relabels_goals: bool = False  # the desired goal then has the achieved goal's values too

    def init(self) -> NormalizerState:
        includes_pixels = (
            self.config.standardize_pixels or self.standardize_fixed_pixels or self.has_levels
        )
        statistics = tuple(
            FeatureStatistics.create_empty(self._count_features(part))
            if self.config.standardize
            and part.kind != "category"
            and (includes_pixels or not is_byte_image(part))
            else None
            for part in self.spec.parts
        )
        reward_scale = RewardScale.create_empty() if self.config.rewards == "robust" else None
        quantizers = tuple(
            None if part.kind == "category" else Quantizer.create_empty(*get_cell_shape(part))
            for part in self.spec.parts
            if self.has_symbols
        )
        zero = jnp.float32(0)
        step_reward = None if self.centering_discount is None else StepReward.create_empty()
        return NormalizerState(
            zero, statistics, statistics, zero, reward_scale, quantizers, step_reward
        )

    def update(
        self, state: NormalizerState, steps: RawTimeStep, is_warmup: Array
    ) -> NormalizerState:
        """Add one time step from each environment to the statistics."""
        batch_count, observation = state.batch_count + 1, list(steps.observation)
        if self.relabels_goals and (indices := self.spec.goal_indices):
            observation[indices[1]] = jnp.concatenate([observation[i] for i in indices])
        running = tuple(
            old
            and old.add(reshape_part(part, x).reshape(-1, len(old.mean)).astype(float), batch_count)
            for part, x, old in zip(self.spec.parts, observation, state.running, strict=True)
        )
        max_abs_reward = jnp.maximum(state.max_abs_reward, jnp.abs(steps.reward).max())
        fixed = select_tree(is_warmup, running, state.fixed)
        reward_scale = state.reward_scale and state.reward_scale.add_rewards(
            steps.reward, steps.first, max_abs_reward, self.config.min_reward_unit
        )
        quantizers = tuple(
            old and old.add(split_cells(part, x).astype(float), steps.first, batch_count)
            for old, part, x in zip(
                state.quantizers, self.spec.parts, steps.observation, strict=False
            )
        )
        step_reward = state.step_reward and state.step_reward.add_rewards(
            steps.reward, is_warmup & ~steps.first
        )
        return NormalizerState(
            batch_count, running, fixed, max_abs_reward, reward_scale, quantizers, step_reward
        )

    def include_reward(self, state: NormalizerState, reward: Array) -> NormalizerState:
        """`state` with about the reward unit that `update` will give it, at far less cost."""
        max_abs_reward = jnp.maximum(state.max_abs_reward, jnp.abs(reward))
        if scale := state.reward_scale:
            unit = jnp.where(scale.unit < state.max_abs_reward, scale.unit, max_abs_reward)
            scale = scale._replace(unit=unit)
        return state._replace(max_abs_reward=max_abs_reward, reward_scale=scale)

    def get_reward_unit(self, state: NormalizerState) -> Array:
        """The environment's reward that is normalized to 1."""
        if self.config.rewards in ("clip", "raw"):
            return jnp.ones((), jnp.float32)
        unit = state.reward_scale.unit if state.reward_scale else state.max_abs_reward
        return jnp.where(unit > 0, unit, 1)

    def get_value_transform(self, state: NormalizerState) -> ValueTransform:
        offset: Array | float = 0.0
        if state.step_reward and self.centering_discount is not None:
            step_reward = self._normalize_reward(state, state.step_reward.value)
            offset = step_reward / (1 - self.centering_discount)
        if not state.reward_scale:
            return ValueTransform(offset=offset)
        max_abs_reward = jnp.maximum(state.max_abs_reward / self.get_reward_unit(state), 1)
        return ValueTransform(state.reward_scale.curvature, max_abs_reward, offset)

    def __call__(self, state: NormalizerState, steps: RawTimeStep) -> AgentTimeStep:
        """Preprocess a sequence. Its first `frames - 1` steps only complete the first stack."""
        parts, start = self.spec.parts, self.config.frames - 1
        values = tuple(map(reshape_part, parts, steps.observation, strict=True))
        symbols = tuple(
            map(quantize_part, state.quantizers, parts, steps.observation, strict=self.has_symbols)
        )
        scaled = tuple(
            self._stack_frames(part, running, x, steps.first, symbols[i] if symbols else None)
            for i, (part, running, x) in enumerate(zip(parts, state.running, values, strict=True))
        )
        values, symbols = index_tree((values, symbols), slice(start, None))
        fixed = tuple(map(normalize_part, parts, state.fixed, values, strict=True))
        observation = Observation(scaled, fixed, symbols=symbols)
        if self.has_levels:
            levels = tuple(map(compute_levels, parts, state.fixed, values, strict=True))
            observation = observation._replace(levels=levels)
        _, reward, discount, first, last, mask, _ = index_tree(steps, slice(start, None))
        reward = self._normalize_reward(state, reward)
        return TimeStep(observation, reward, discount, first, last, mask)

    def _stack_frames(
        self,
        part: ObservationSpec,
        statistics: FeatureStatistics | None,
        values: Array,
        first: Array,
        symbols: Array | None,
    ) -> Array:
        """One part of `Observation.scaled`."""

        def list_stack(x: Array) -> list[Array]:
            return list_frames(x, first, self.config.frames)

        if symbols is not None and self.embeds_grids and part.kind == "grid":
            return jnp.concatenate(list_stack(symbols.reshape(values.shape)), -1)
        if not self._has_pixel_statistics(part):
            frames = [normalize_part(part, statistics, x) for x in list_stack(values)]
            return jnp.concatenate(frames, -1)
        if not (statistics and self.config.standardize_pixels):
            # On a CPU, stacking bytes is up to three times as fast as stacking floats.
            return normalize_part(part, None, jnp.concatenate(list_stack(values), -1))
        if not self.centers_pixels:
            standardized = normalize_part(part, statistics, values)
            return stack_images(list_stack(optimization_barrier(standardized)))
        *earlier, newest = list_stack(optimization_barrier(center_pixels(statistics, values)))
        return stack_images([*(newest - x for x in earlier), newest])

    def _has_pixel_statistics(self, part: ObservationSpec) -> bool:
        """Whether any statistics of an image are for each pixel, and not for each channel."""
        is_centered = self.centers_pixels and self.config.standardize_pixels
        return is_byte_image(part) or (part.kind == "pixels" and is_centered)

    def _count_features(self, part: ObservationSpec) -> int:
        is_per_channel = part.is_image and not self._has_pixel_statistics(part)
        return part.image_shape[-1] if is_per_channel else part.size

    def _normalize_reward(self, state: NormalizerState, reward: Array) -> Array:
        reward /= self.get_reward_unit(state)
        return jnp.clip(reward, -1, 1) if self.config.rewards == "clip" else reward
