"""An agent's network settings, and the construction of networks from them."""

from dataclasses import dataclass
from typing import Literal

import jax
from jax import Array

from outrider.config import Config, setting
from outrider.networks.convolution import Convolutions, Pooling
from outrider.networks.heads import ValueHead
from outrider.networks.q_network import FeedForwardQNetwork, QNetwork, StatefulQNetwork
from outrider.networks.recurrent_q_network import RecurrentQNetwork
from outrider.networks.split_value_network import SplitValueNetwork, SummarySizes
from outrider.networks.torso import EncoderFactory, Torso
from outrider.specs import EnvironmentSpec


@dataclass(frozen=True, kw_only=True)
class ParameterNoise(Config):
    """NoisyNet's learned, factorised noise (Fortunato et al. 2018)."""

    sigma: float = setting(0.5, "σ₀, the initial scale of the noise", exclusive_minimum=0)
    evaluation_noise: bool = setting(False, "also apply the noise in evaluation and policy.act")


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    hidden: tuple[int, ...] = setting(
        (128, 128), "widths of the hidden layers", minimum=2, maximum=65_536
    )
    lstm: int = setting(
        0,
        "size of the recurrent core; 0 is none, for an agent that has none by default",
        minimum=0,
        maximum=8_192,
    )
    dueling: bool = setting(False, "split the last hidden layer into value and advantage streams")
    layer_norm: bool = setting(False, "apply layer normalization to each hidden layer")
    convolutions: Convolutions = setting(
        "nature", "for large images: DQN's three layers, two far cheaper ones, or none"
    )
    pooling: Pooling = setting("off", "global max pooling, beside or instead of the feature map")
    grid_encoder: Literal["convolution", "embedding"] = setting(
        "convolution", "for small images: a convolution, or an embedding of each quantized cell"
    )
    noise: ParameterNoise | None = None
    encoder: EncoderFactory | None = None

    def build(self, spec: EnvironmentSpec, frames: int, key: Array, name: str) -> QNetwork:
        if self.lstm:
            return StatefulQNetwork(self.build_recurrent(spec, frames, key), name)
        torso_key, head_key = jax.random.split(key)
        width, sigma = self.hidden[-1], self._sigma
        head = ValueHead(width, spec.actions, head_key, dueling=self.dueling, sigma=sigma)
        return FeedForwardQNetwork(self._build_torso(spec, frames, torso_key, sigma), head)

    def build_recurrent(
        self,
        spec: EnvironmentSpec,
        frames: int,
        key: Array,
        reward_count: int = 0,
        policy_count: int = 1,
        has_last_policy_head: bool = False,
    ) -> RecurrentQNetwork:
        """Only the layers after the core have noise, so that its stored states have none."""
        torso_key, key = jax.random.split(key)
        return RecurrentQNetwork(
            self._build_torso(spec, frames, torso_key, sigma=0),
            spec.actions,
            key,
            width=self.hidden[-1],
            core_size=self.lstm,
            dueling=self.dueling,
            reward_count=reward_count,
            policy_count=policy_count,
            has_last_policy_head=has_last_policy_head,
            sigma=self._sigma,
        )

    def build_split_value(
        self, spec: EnvironmentSpec, frames: int, key: Array, summary_sizes: SummarySizes
    ) -> SplitValueNetwork:
        torso_key, key = jax.random.split(key)
        return SplitValueNetwork(
            self._build_torso(spec, frames, torso_key, sigma=0),
            spec.actions,
            key,
            width=self.hidden[-1],
            summary_sizes=summary_sizes,
            core_size=self.lstm,
            dueling=self.dueling,
        )

    @property
    def embeds_grids(self) -> bool:
        return self.grid_encoder == "embedding" and self.encoder is None

    def get_training_noise_key(self, key: Array) -> Array | None:
        return jax.random.fold_in(key, 1) if self.noise else None

    def get_evaluation_noise_key(self, key: Array) -> Array | None:
        return key if self.noise and self.noise.evaluation_noise else None

    @property
    def _sigma(self) -> float:
        return self.noise.sigma if self.noise else 0.0

    def _build_torso(self, spec: EnvironmentSpec, frames: int, key: Array, sigma: float) -> Torso:
        return Torso(
            spec,
            self.hidden,
            key,
            frames=frames,
            has_layer_norm=self.layer_norm,
            sigma=sigma,
            pooling=self.pooling,
            convolutions=self.convolutions,
            embeds_grids=self.embeds_grids,
            encoder=self.encoder,
        )
