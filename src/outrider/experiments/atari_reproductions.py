"""The predefined comparisons of `ranger` on Atari, with sticky actions, and on MinAtar."""

from outrider.experiments.reproduction_spec import Reproduction

# A policy can stall for 27,000 steps in these games. They have no negative reward, so the score of
# a shorter game is a lower bound.
_GAME_ARGUMENTS = dict.fromkeys(
    ("MontezumaRevenge", "Breakout"), ":max_num_frames_per_episode=18000"
)
_ABLATIONS = {
    "ranger": "ranger",
    "no bonus": "ranger:bonus=none",
    "convolutions": "ranger:convolutions=light",
    "fixed explorer share": "ranger:costly_explorer_ratio=1",
}


def _make_reproduction(
    description: str,
    steps: dict[str, int],
    agents: list[str] | dict[str, str],
    seeds: int,
    max_seeds: dict[tuple[str, str], int] | None = None,
) -> Reproduction:
    return Reproduction(
        description,
        steps,
        agents,
        settings={"log_every": 10_000, "episodes": 20, "eval_every": 100_000, "eval_episodes": 4},
        seeds=seeds,
        steps_per_second=600,
        envs={game: f"ALE/{game}-v5{_GAME_ARGUMENTS.get(game, '')}" for game in steps},
        max_seeds=max_seeds or {},
    )


ATARI_REPRODUCTIONS = {
    "atari": _make_reproduction(
        "Ranger on four Atari games, beside published results",
        {"MontezumaRevenge": 1_500_000, "Venture": 1_000_000, "Pong": 400_000, "Freeway": 200_000},
        ["ranger"],
        seeds=3,
        max_seeds={(game, "ranger"): 2 for game in ("Venture", "Pong", "Freeway")},
    ),
    "atari-held-out": _make_reproduction(
        "Ranger on three Atari games that were held out from all tuning",
        dict.fromkeys(("Gravitar", "PrivateEye", "Breakout"), 500_000),
        ["ranger"],
        seeds=1,
    ),
    "atari-ablation": _make_reproduction(
        "Ablation of ranger's bonus and network on Atari",
        dict.fromkeys(("MontezumaRevenge", "Pong"), 300_000),
        _ABLATIONS,
        seeds=2,
    ),
    "minatar": Reproduction(
        "Ranger on two MinAtar games",
        steps=dict.fromkeys(("MinAtar/Breakout-v1", "MinAtar/SpaceInvaders-v1"), 1_000_000),
        agents=["ranger"],
        settings={"log_every": 10_000},
        seeds=3,
        steps_per_second=1_600,
    ),
}
