"""The predefined comparisons."""

from collections.abc import Iterable

from outrider.config import Settings
from outrider.experiments.atari_reproductions import ATARI_REPRODUCTIONS
from outrider.experiments.control_reproductions import CONTROL_REPRODUCTIONS
from outrider.experiments.minigrid_reproductions import MINIGRID_REPRODUCTIONS
from outrider.experiments.reproduction_spec import Reproduction

_EDQN_AND_BASELINES = ["edqn", "edqn-paper", "ddqn", "noisy"]
# The papers' learner at a small scale, for their diagnostic tasks.
_RETRACE_SETTINGS: Settings = (
    {"returns": "retrace", "trace_decay": 0.95, "advantage_learning": 0, "target_rate": 0}
    | {"zero_head": False, "max_priority_rate": 0, "pure_explorer": False}
    | {"batch_size": 16, "sequence": 16, "burn_in": 4}
)
# As in the paper: one policy, no life-long factor, and no extrinsic reward beside the bonus.
_MAZE_SETTINGS = "family=1,bonus_weight=10,epsilon=0.2,pooling=only"
_MAZE_BONUS_SETTINGS = "bonus.lifelong_limit=1,bonus.learning_rate=2e-3,bonus.weight_decay=1e-3"
_MAZE_AGENTS = {
    "ngu": f"ngu:{_MAZE_SETTINGS},{_MAZE_BONUS_SETTINGS}",
    "random embedding": f"ngu:{_MAZE_SETTINGS},{_MAZE_BONUS_SETTINGS},bonus.embedding=random",
    "rnd": f"rnd:{_MAZE_SETTINGS}",
}
_MAZE_RUN_SETTINGS = _RETRACE_SETTINGS | {"eval_every": 20_000, "eval_episodes": 20}

# The eDQN paper specifies the games, the steps and prioritized replay. The rest is from OpenAI
# Baselines, which it cites for the network. The defaults for pixels differ only in these settings.
_ATARI_GAMES = [f"{name}NoFrameskip-v4" for name in ("SpaceInvaders", "Breakout", "Enduro", "Pong")]
_BASELINES_SETTINGS = {
    "prioritized": True,
    "replay_size": 10_000,
    "adam_epsilon": 1e-8,
    "env_kwargs": {
        "terminal_on_life_loss": True,
        "fire_after_life_loss": True,
        "reward_timeout": 0,
    },
}
_DENSE_NETWORK_SETTINGS: Settings = {
    "image_size": 42,
    "convolutions": "none",
    "hidden": (128, 128),
    "frames": 2,
} | {"standardize_pixels": True, "layer_norm": True, "learning_rate": 2.5e-4, "learn_every": 8}

# Version 0 has all six actions, as in Young and Tian's experiments.
_MINATAR_GAMES = ["MinAtar/Breakout-v0", "MinAtar/SpaceInvaders-v0"]
_MINATAR_DQN_SETTINGS = (
    "learn_every=1,learning_starts=5000,target_period=1000,learning_rate=2.5e-4,"
    "adam_epsilon=0.01,epsilon_end=0.1,huber=true,rewards=raw,double=false,n_step=1"
)

# By environment: steps, solved_return and target_return. Where returns are noisy, stopping at
# solved_return itself would leave half of the policies just below it.
_SUITE: dict[str, tuple[int, float, float]] = {
    "four-rooms": (60_000, 10, 10),
    "big-rooms": (60_000, 10, 10),
    "noisy-reward": (60_000, 10, 10),
    "noisy-tv": (60_000, 10, 10),
    "deep-sea-30": (60_000, 0.99, 0.99),
    "stochastic-deep-sea-15": (100_000, 0.187, 0.25),  # its default threshold: half the optimum
    "CartPole-v1": (150_000, 475, 495),
    "MountainCar-v0": (200_000, -130, -120),
    "FrozenLake8x8-v1": (200_000, 0.7, 0.8),
    # A success's reward is below 1, so a mean of 0.9 needs a success rate of 90% or more.
    "MiniGrid-DoorKey-6x6-v0": (200_000, 0.9, 0.95),
}


_SUITE_AGENTS = {name: name for name in ("ranger", "scout", "edqn", "boot", "ngu", "noisy", "ddqn")}
_SUITE_AGENTS["edqn"] = "edqn:benchmark_share=0.5"  # tuned on the suite's maps


def _make_suite_reproduction(
    description: str, agents: dict[str, str], envs: Iterable[str] = _SUITE
) -> Reproduction:
    steps = {env: _SUITE[env][0] for env in envs}
    settings = {
        "solved_return": {env: _SUITE[env][1] for env in envs},
        "target_return": {env: _SUITE[env][2] for env in envs},
    }
    return Reproduction(description, steps, agents, settings, seeds=5)


REPRODUCTIONS = {
    "exploration": _make_suite_reproduction(
        "Seven agents on ten environments, each agent with one set of settings", _SUITE_AGENTS
    ),
    "exploration-fresh": Reproduction(
        "The same seven agents on an environment that was held out from all tuning",
        steps={"CliffWalking-v1:max_episode_steps=100": 20_000},
        agents=_SUITE_AGENTS,
        settings={"solved_return": -15, "stop_when_solved": True},  # the best return is -13
        seeds=5,
    ),
    "scout-parts": _make_suite_reproduction(
        "Ablation of each of scout's components",
        {
            "scout": "scout",
            "no uncertainty": "scout:bonus=none",
            "no floor": "scout:known_below=0",
            "no trail": "scout:trail=0",
            "policy never wary": "scout:wary_policy=false",
            "uniform replay": "scout:prioritized=false",
        },
        ["big-rooms", "noisy-tv", "deep-sea-30", "MiniGrid-DoorKey-6x6-v0"],
    ),
    "scout-scale": Reproduction(
        "Scout on four-rooms with every reward multiplied by 100, and by 0.01",
        steps={"four-rooms:reward_scale=100": 60_000, "four-rooms:reward_scale=0.01": 60_000},
        agents=["scout"],
        settings={"stop_when_solved": True},
        seeds=5,
    ),
    "lunar-lander": Reproduction(
        "Ranger and scout on Gymnasium's LunarLander, whose rewards are frequent",
        steps={"LunarLander-v3": 200_000},
        agents=["ranger", "scout"],
        settings={"solved_return": 200, "target_return": 230},
        seeds=5,
    ),
    "deep-sea-50": Reproduction(
        "Scout for 2,500 episodes of Deep Sea 50",
        steps={"deep-sea-50": 125_000},
        agents=["scout"],
        settings={"stop_when_solved": True},
        seeds=5,
    ),
    "edqn-grid": Reproduction(
        "Figures 2 to 4 of the eDQN paper: both grid worlds, with the baselines",
        steps={"grid": 9_000, "four-rooms": 50_000},
        # ddqn's defaults suit frequent rewards; these settings were tuned on four-rooms.
        agents={name: name for name in _EDQN_AND_BASELINES}
        | {"ddqn tuned": "ddqn:epsilon_end=0.6,prioritized=true"},
        settings={"log_every": {"grid": 250}},
    ),
    "edqn-repairs": Reproduction(
        "Ablation of each change to the published eDQN",
        steps={"four-rooms": 50_000, "deep-sea-14": 30_000},
        agents={
            "edqn": "edqn",
            "no bonus": "edqn:bonus_weight=0",
            "squared error": "edqn:bonus.power=2",
            "not relative": "edqn:bonus_relative=false",
            "not centred": "edqn:bonus_centered=false",
            "explorer alone acts": "edqn:benchmark_share=0",
            "weight 1": "edqn:bonus_weight=1",
            "far-sighted explorer": "edqn:explorer_discount=1",
            "short-sighted explorer": "edqn:explorer_discount=0.9",
            "raw inputs and rewards": "edqn:rewards=raw,standardize=false,bonus_weight=1",
        },
        settings={"stop_when_solved": True},
    ),
    "edqn-scale": Reproduction(
        "eDQN on four-rooms with every reward multiplied by 100, and by 0.01",
        steps={"four-rooms:reward_scale=100": 50_000, "four-rooms:reward_scale=0.01": 50_000},
        agents=["edqn"],
        settings={"stop_when_solved": True},
    ),
    "edqn-atari": Reproduction(
        "Figure 5 of the eDQN paper: four Atari games, with the baselines",
        steps=dict.fromkeys(_ATARI_GAMES, 10_000_000),
        agents=_EDQN_AND_BASELINES,
        settings=_BASELINES_SETTINGS | {"log_every": 10_000, "episodes": 10},
        seeds=3,
        steps_per_second=50,
    ),
    "edqn-atari-small": Reproduction(
        "Figure 5 of the eDQN paper at 3% of its steps, on a dense network",
        steps=dict.fromkeys(_ATARI_GAMES, 300_000),
        agents=_EDQN_AND_BASELINES,
        settings=_BASELINES_SETTINGS
        | _DENSE_NETWORK_SETTINGS
        | {"log_every": 10_000, "episodes": 10},
        seeds=1,
        steps_per_second=400,
    ),
    "edqn-minatar": Reproduction(
        "The agents of the eDQN paper's Figure 5, and scout, on two MinAtar games",
        steps=dict.fromkeys(_MINATAR_GAMES, 500_000),
        agents=[*_EDQN_AND_BASELINES, "scout"],
        settings={"prioritized": True, "learn_every": 8}  # updates take most of the time
        | {"log_every": 10_000, "eval_every": 100_000},
        seeds=3,
        steps_per_second=1_400,
    ),
    "minatar-baseline": Reproduction(
        "ddqn with the settings of MinAtar's published DQN",
        steps=dict.fromkeys(_MINATAR_GAMES, 1_000_000),
        agents={"ddqn": f"ddqn:{_MINATAR_DQN_SETTINGS}"},
        settings={"log_every": 10_000, "eval_every": 100_000},
        seeds=1,
        steps_per_second=700,
    ),
    "deep-sea": Reproduction(
        "Four agents on Deep Sea 14, where one of 16,384 paths is rewarded",
        steps={"deep-sea-14": 30_000},
        agents=_EDQN_AND_BASELINES,
        settings={"stop_when_solved": True},
    ),
    "classic-control": Reproduction(
        "Default settings on Gymnasium's CartPole, Acrobot and Taxi",
        steps={"CartPole-v1": 100_000, "Acrobot-v1": 200_000, "Taxi": 150_000},
        agents=["ddqn", "noisy", "edqn"],
        settings={"solved_return": {"CartPole-v1": 475, "Acrobot-v1": -100, "Taxi": 7}},
        seeds=5,
        envs={"Taxi": "Taxi-v4"},
    ),
    "ngu-disco-maze": Reproduction(
        "Figure 2 of Never Give Up at 11 x 11: a learned embedding, a random one, and RND",
        steps={"disco-maze-11": 340_000},
        agents=_MAZE_AGENTS,
        settings=_MAZE_RUN_SETTINGS,
        seeds=3,
    ),
    "ngu-disco-maze-21": Reproduction(
        "Never Give Up in the paper's 21 x 21 maze",
        steps={"disco-maze-21": 320_000},
        agents={"ngu": _MAZE_AGENTS["ngu"]},
        settings=_MAZE_RUN_SETTINGS,
        seeds=1,
    ),
    **MINIGRID_REPRODUCTIONS,
    **ATARI_REPRODUCTIONS,
    **CONTROL_REPRODUCTIONS,
    "ngu-minigrid": Reproduction(
        "NGU, Agent57 and R2D2 on MiniGrid's MultiRoom-N6, with partial observations",
        steps={"MiniGrid-MultiRoom-N6-v0": 1_000_000},
        agents=["ngu", "agent57", "r2d2"],
        # A success's reward is about 0.6.
        settings={"solved_return": 0.54, "target_return": 0.55}
        | {"eval_every": 20_000, "log_every": 10_000},
        seeds=(1_001, 1_002, 1_003),  # seed 1000 prompted a change to the defaults
    ),
    "agent57-coin": Reproduction(
        "Agent57's diagnostic: the exploiting policy as the bonus's weight β grows",
        steps={"random-coin": 120_000},
        agents=[f"{name}:bonus_weight={b}" for name in ("ngu", "agent57") for b in (0.3, 5, 100)],
        settings=_RETRACE_SETTINGS,
        seeds=2,
    ),
}
