"""The benchmark's measurements outside the main table, most with a baseline."""

from dataclasses import replace
from typing import NamedTuple

from cells import PONG_CELL, VECTOR_PONG_CELL, make_measurement
from measurement import MATCHED_SETTINGS, PEERS, PONG_SETTINGS, Measurement

# Multiplications in the Nature network's layers, for one sample. An update has two forward passes,
# and a gradient that costs two more, without the first layer's input gradient.
_NATURE_MULTIPLICATIONS = (20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576, 3_136 * 512)
PONG_GIGAFLOP_PER_SAMPLE = 2e-9 * (4 * sum(_NATURE_MULTIPLICATIONS) - _NATURE_MULTIPLICATIONS[0])


class Comparison(NamedTuple):
    title: str
    subject: Measurement
    baseline: Measurement | None = None
    factor: float = 1.0  # converts the subject's unit to the baseline's


def compare_acting(batch_size: int | None) -> list[Comparison]:
    suffix = f" of {batch_size:,}" if batch_size else ""
    name = ("policy.act_batch" if batch_size else "policy.act") + suffix
    subject = Measurement(
        f"{name}, CartPole", "CartPole-v1", 5_000, 200, job="act", act_batch_size=batch_size
    )
    return [
        Comparison(
            f"Calls/s, {name} over {PEERS[library]}",
            subject,
            replace(subject, label=f"{PEERS[library]} predict{suffix}, CartPole", library=library),
        )
        for library in ("sb3", "sbx")
    ]


def make_command_measurement(line: str, note: str = "", **flags: bool) -> Measurement:
    label = f"`outrider {line}`{note}"
    return Measurement(label, "", 0, job="command", arguments=tuple(line.split()), **flags)


def compare_with_peak(batch: int) -> Comparison:
    settings = PONG_SETTINGS | {"batch_size": batch, "learn_every": 1, "frames": 4, "eval_every": 0}
    label = f"Updates of the Pong network, batch {batch}, with no emulator"
    updates = Measurement(label, "constant-image", 4_000 // batch, 210, settings=settings)
    title = f"A Pong update's fraction of the matrix-product peak, batch {batch}"
    return Comparison(title, updates, PEAK, batch * PONG_GIGAFLOP_PER_SAMPLE)


def compare_with_ddqn(agent: str, note: str, settings: dict | None = None) -> Comparison:
    measurements = (
        make_measurement(name, "four-rooms", 20_000, note, settings) for name in ("ddqn", agent)
    )
    return Comparison(f"Time, {agent} over ddqn, {note}", *measurements)


def compare_ngu_with_r2d2(length: int) -> Comparison:
    def make_agent_measurement(agent: str) -> Measurement:
        label = f"{agent}, Retrace, episodes of {length:,} steps"
        # The warm-up fills the episodic memory of each of the 16 environments.
        settings = {"returns": "retrace", "learning_starts": 16 * length, "eval_every": 0}
        warmup_steps = 16 * length + 2_000
        return Measurement(label, f"random-walk-{length}", 20_000, warmup_steps, agent, settings)

    title = f"Steps/s, ngu over r2d2, episodes of {length:,} steps"
    return Comparison(title, make_agent_measurement("ngu"), make_agent_measurement("r2d2"))


def make_actor_measurement(actors: int) -> Measurement:
    label = f"ddqn, {actors} actor(s) on Ray, an environment that waits 10 ms"
    settings = MATCHED_SETTINGS | {"actors": actors, "eval_every": 0}
    # The warm-up lasts until every actor has started.
    return Measurement(label, "delayed", 1_000 * actors, 400 * actors, settings=settings)


def compute_r2d2_gigaflop_per_sample(
    width: int, actions: int, burn_in: int, sequence: int
) -> float:
    """In the LSTM and the head's hidden layer. A gradient costs two forward passes."""
    inputs = 2 * width + actions + 1
    core, head = 4 * width * inputs, width * inputs
    products = 2 * burn_in * core + (1 + 3) * (sequence + 1) * (core + head)
    return 2e-9 * products / (burn_in + sequence)


R2D2 = Measurement(
    "r2d2, one core, LSTM of 128, batches of 32 x (10 + 20)",
    *("four-rooms", 12_000, 2_000, "r2d2"),
    settings={"hidden": (128,), "lstm": 128, "batch_size": 32, "burn_in": 10, "sequence": 20}
    | {"learn_every": 16},
    is_single_core=True,
    samples_per_step=32 * 30 / 16,
)
PEAK = Measurement("Products of large matrices", "", 40, job="products")
CORE_PEAK = replace(PEAK, label=f"{PEAK.label}, one core", is_single_core=True)
COMPARE_COMMAND = "compare four-rooms --agents scout ddqn --seeds 6 --steps 30000"
MANY_SEEDS = Measurement(
    "compare, ddqn on four-rooms, over 512 seeds",
    *("four-rooms", 40_000, 20_000),
    settings={"seeds": 512, "eval_every": 0, "log_every": 20_000},
    job="compare",
)

CASES = {
    "explorers": [
        compare_with_ddqn("edqn", "at matched settings", MATCHED_SETTINGS),
        compare_with_ddqn("edqn", "each at its defaults"),
        compare_with_ddqn("scout", "each at its defaults"),
    ],
    "recurrent": [
        Comparison(
            "r2d2's fraction of the core's matrix-product peak",
            R2D2,
            CORE_PEAK,
            compute_r2d2_gigaflop_per_sample(width=128, actions=8, burn_in=10, sequence=20),
        ),
        compare_ngu_with_r2d2(100),
        compare_ngu_with_r2d2(5_000),
    ],
    "actors": [
        Comparison("Steps/s, 8 actors over 1", make_actor_measurement(8), make_actor_measurement(1))
    ],
    "pong": [
        Comparison(
            "Pong with 8 environments and batch 128, over Stable-Baselines3 with 1 and 32",
            VECTOR_PONG_CELL.subject,
            PONG_CELL.peers[0],
        ),
        compare_with_peak(32),
        compare_with_peak(128),
    ],
    "act": [*compare_acting(None), *compare_acting(1_024)],
    "commands": [
        Comparison("", make_command_measurement("--help")),
        Comparison("", make_command_measurement("train four-rooms", ", the first time")),
        Comparison(
            "", make_command_measurement("train four-rooms", ", again", has_warm_cache=True)
        ),
    ],
    "seeds": [Comparison("", MANY_SEEDS)],
    "compare": [
        Comparison(
            "Time of a comparison, one core over all",
            make_command_measurement(COMPARE_COMMAND, ", one core", is_single_core=True),
            make_command_measurement(COMPARE_COMMAND, ", all cores"),
        )
    ],
}
