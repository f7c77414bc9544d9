"""The main table: every agent and kind of environment, with each peer that supports it."""

from dataclasses import replace
from typing import Any, NamedTuple

from measurement import MATCHED_SETTINGS, PEERS, PLAIN_DQN_SETTINGS, PONG_SETTINGS, Measurement

DOOR_KEY = "MiniGrid-DoorKey-8x8-v0"
SIXTEEN_ENVS = {"num_envs": 16}
REJAX_SETTINGS = MATCHED_SETTINGS | {"hidden": (64, 64), "replay_size": 10_000}


class Cell(NamedTuple):
    subject: Measurement
    peers: tuple[Measurement, ...] = ()


def make_measurement(
    agent: str, env: str, steps: int, note: str = "", settings: dict[str, Any] | None = None
) -> Measurement:
    """With no `settings`, the agent has its defaults, except that it starts learning at once."""
    settings = settings or {"learning_starts": 200}
    label = ", ".join(filter(None, [f"`{agent}`", env.removeprefix("MiniGrid-"), note]))
    return Measurement(label, env, steps, settings["learning_starts"] + steps // 8, agent, settings)


def make_peer_measurement(
    subject: Measurement, library: str, steps: int, **changes: Any
) -> Measurement:
    note = " on one thread" if changes.get("threads") else ""
    label, warmup_steps = f"{PEERS[library]}{note}, peer of {subject.label}", 200 + steps // 8
    return replace(
        subject, label=label, library=library, steps=steps, warmup_steps=warmup_steps, **changes
    )


def add_sb3_and_sbx(subject: Measurement, steps: int) -> Cell:
    sb3 = (
        make_peer_measurement(subject, "sb3", steps),
        make_peer_measurement(subject, "sb3", steps, threads=1),
    )
    return Cell(subject, (*sb3, make_peer_measurement(subject, "sbx", steps)))


def make_rejax_cell(note: str, settings: dict[str, Any]) -> Cell:
    subject = make_measurement("ddqn", "four-rooms", 40_000, note, settings)
    return Cell(subject, (make_peer_measurement(subject, "rejax", 16_000, env="FourRooms-misc"),))


def make_env_count_cell(num_envs: int) -> Cell:
    """Without layer norm, 1,024 updates between two steps of an environment diverge."""
    settings = MATCHED_SETTINGS | {"num_envs": num_envs, "layer_norm": True}
    note = f"layer norm, {num_envs:,} environments"
    return Cell(make_measurement("ddqn", "four-rooms", 40_000, note, settings))


def add_sb3(subject: Measurement, steps: int) -> Cell:
    return Cell(subject, (make_peer_measurement(subject, "sb3", steps),))


def disable_evaluation(cell: Cell) -> Cell:
    """The peers do not evaluate while they train."""
    subject, peers = cell
    settings = subject.settings | {"eval_every": 0}
    return Cell(
        replace(subject, label=f"{subject.label}, no evaluations", settings=settings), peers
    )


def make_full_replay_cell(note: str, prioritized: bool) -> Cell:
    overrides = {"replay_size": 1_000_000, "learning_starts": 1_000_000, "prioritized": prioritized}
    return Cell(make_measurement("ddqn", "four-rooms", 20_000, note, MATCHED_SETTINGS | overrides))


CARTPOLE_CELL = add_sb3_and_sbx(
    make_measurement("ddqn", "CartPole-v1", 16_000, "matched", MATCHED_SETTINGS), 2_000
)
VECTOR_CARTPOLE_CELL = add_sb3_and_sbx(
    make_measurement(
        "ddqn", "CartPole-v1", 16_000, "matched, 16 environments", MATCHED_SETTINGS | SIXTEEN_ENVS
    ),
    2_400,
)
PONG_CELL = add_sb3(make_measurement("ddqn", "ALE/Pong-v5", 800, "matched", PONG_SETTINGS), 800)
VECTOR_PONG_SETTINGS = PONG_SETTINGS | {"num_envs": 8, "batch_size": 128, "learn_every": 16}
VECTOR_PONG_CELL = add_sb3(
    make_measurement(
        "ddqn", "ALE/Pong-v5", 1_280, "matched, 8 environments, batch 128", VECTOR_PONG_SETTINGS
    ),
    1_280,
)

CELLS = {
    "compiled": [
        Cell(
            make_measurement("ddqn", "four-rooms", 24_000, "matched", MATCHED_SETTINGS),
            CARTPOLE_CELL.peers,
        ),
        make_rejax_cell("64 x 64, replay 10k", REJAX_SETTINGS),
        make_rejax_cell("the same, 16 environments", REJAX_SETTINGS | SIXTEEN_ENVS),
        *map(make_env_count_cell, (16, 1_024)),
        make_full_replay_cell("full replay of 1M", False),
        make_full_replay_cell("the same with priorities", True),
    ],
    "agents": [
        Cell(make_measurement("noisy", "four-rooms", 12_000)),
        Cell(make_measurement("edqn", "four-rooms", 12_000)),
        Cell(make_measurement("edqn-paper", "grid", 8_000)),
        Cell(make_measurement("scout", "four-rooms", 12_000)),
        Cell(make_measurement("boot", "deep-sea-30", 1_200)),
        Cell(make_measurement("r2d2", "four-rooms", 12_000, "16 environments")),
        Cell(make_measurement("rnd", "disco-maze-11", 4_000, "16 environments")),
        Cell(make_measurement("agent57", "random-coin", 6_000, "16 environments")),
    ],
    "ranger": [
        Cell(make_measurement("ranger", "four-rooms", 12_000)),
        Cell(make_measurement("ranger", "CartPole-v1", 12_000)),
        Cell(make_measurement("ranger", "Pendulum-v1", 8_000)),
        Cell(make_measurement("ranger", DOOR_KEY, 12_000)),
        Cell(make_measurement("ranger", "ALE/MontezumaRevenge-v5", 12_000)),
    ],
    "cartpole": [
        CARTPOLE_CELL,
        disable_evaluation(CARTPOLE_CELL),
        VECTOR_CARTPOLE_CELL,
        disable_evaluation(VECTOR_CARTPOLE_CELL),
    ],
    "minigrid": [
        add_sb3(
            make_measurement(
                "ddqn", DOOR_KEY, 6_000, "matched", PLAIN_DQN_SETTINGS | {"hidden": (128,)}
            ),
            1_200,
        ),
        Cell(make_measurement("scout", DOOR_KEY, 4_000)),
        Cell(make_measurement("ngu", DOOR_KEY, 6_000, "16 environments")),
    ],
    "pong": [PONG_CELL, VECTOR_PONG_CELL, Cell(make_measurement("scout", "ALE/Pong-v5", 1_200))],
}
