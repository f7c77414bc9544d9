import re

import pytest

import outrider
from outrider import UsageError
from outrider.envs.builtin.map_file import Map, parse_map, read_map_text
from outrider.envs.registry import open_env, open_recorded_env
from outrider.envs.spaces import SpaceConfig

VALID_MAP = '''moves = 4
max_steps = 9
observation = "one-hot"
exits = { G = 10, x = -1.5 }
layout = """
.#G
S.x
"""
'''
EXPECTED_MAP = Map(
    rows=(".#G", "S.x"), exits=(("G", 10), ("x", -1.5)), moves=4, max_steps=9, observation="one-hot"
)


def replace_layout(*rows):
    return VALID_MAP.replace(".#G\nS.x", "\n".join(rows))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my map.toml"


@pytest.mark.parametrize(
    "text",
    [
        VALID_MAP,
        "\ufeff" + VALID_MAP,
        VALID_MAP.replace("\n", "\r\n"),
        VALID_MAP.replace("\n", "  \n\n    "),
        VALID_MAP.replace("max_steps", "Max-Steps").replace("one-hot", "One-Hot"),
        VALID_MAP.replace("moves = 4", 'moves = "4"').replace("S.x", "s.x"),
    ],
    ids=["plain", "BOM", "CRLF", "spacing", "case", "quoted"],
)
def test_map_parsing_ignores_encoding_whitespace_and_case(path, text):
    path.write_bytes(text.encode())
    assert parse_map(read_map_text(path), "map") == EXPECTED_MAP


def test_map_file_defines_moves_rewards_and_exits(path):
    path.write_text(VALID_MAP)
    env = outrider.make_env(path)
    assert (env.reset()[0], env.action_space.n) == (3, 4)
    steps = [env.step(action)[:3] for action in (1, 0, 1)]  # east, north into the wall, east
    assert steps == [(4, 0, False), (4, 0, False), (5, -1.5, True)]
    # G is reachable only through x, and x's return is below that of reaching no exit.
    assert (env.compiled_env.solved_return, env.compiled_env.shortest_route) == (None, 2)


def test_recorded_map_reopens_after_its_file_is_deleted(path):
    path.write_text(VALID_MAP)
    factory, record = open_env(f"{path}:reward_scale=2")
    path.unlink()
    assert open_recorded_env(record, SpaceConfig()).compiled_env == factory.compiled_env
    assert factory.compiled_env.rewards.max() == 20


def test_map_at_the_size_limit_is_accepted(path):
    path.write_text(replace_layout("S.G" + "." * 253, *["." * 256] * 255))
    assert open_env(path)[0].compiled_env.shortest_route == 2


INVALID_MAPS = {
    "no start": replace_layout("..G"),
    "2 starts": replace_layout("SSG"),
    "ragged: row 2 has 2 cells, and row 1 has 3": replace_layout("S.G", ".."),
    "Row 2, column 3 of the layout has 'g'": replace_layout("S.G", "..g"),
    "257 x 1 cells, and the limit is 256 x 256": replace_layout("SG" + "." * 255),
    "larger than the limit of 1,000,000 bytes": VALID_MAP + "#" * 1_000_000,
    "No exit of the map can be reached": replace_layout("S#G"),
    "within max_steps = 9": replace_layout("S" + "." * 9 + "G"),
    "layout must contain the rows": replace_layout(),
    "exits must map each exit's letter": "",
    "not valid TOML": VALID_MAP[:-6],
    "That line is '```toml'": "```toml\n" + VALID_MAP,
    r"That line is 'max_steps =\xa09'": VALID_MAP.replace(" 9", "\xa09"),
    "one letter other than S, not 'S'": VALID_MAP.replace("G = 10", "S = 10"),
    "one letter other than S, not 'Goal'": VALID_MAP.replace("G = 10", "Goal = 10"),
    "reward of exit G must be a number within ±1e+30, not nan": VALID_MAP.replace("10", "nan"),
    "within ±1e+30, not 9999": VALID_MAP.replace("10", "9" * 400),
    "within ±1e+30, not True": VALID_MAP.replace("10", "true"),
    "moves must be 4 or 8, not 6": VALID_MAP.replace("4", "6"),
    "max_steps must be at least 1": VALID_MAP.replace("9", "0"),
    "Did you mean 'one-hot'": VALID_MAP.replace("one-hot", "onehot"),
    "Did you mean 'max_steps'": VALID_MAP.replace("max_steps", "max_step"),
    "moves is given twice": "Moves = 8\n" + VALID_MAP,
}


@pytest.mark.parametrize("message", INVALID_MAPS)
def test_invalid_map_error_names_the_cause(path, message):
    path.write_text(INVALID_MAPS[message])
    with pytest.raises(UsageError, match=re.escape(message)):
        open_env(path)


def test_unreadable_map_file_error_names_the_cause(path):
    with pytest.raises(UsageError, match=r"Cannot read the map .*my map\.toml: No such file"):
        open_env(str(path))
    path.write_text(VALID_MAP, encoding="utf-16")
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        open_env(path)
