"""Each diagnosis, on a run whose environment or settings were built to have that cause."""

import functools
import shlex

import gymnasium
import numpy as np
import pytest
from support.diagnostic_envs import RoomEnv
from support.runs import train_small_run

import outrider
from outrider.cli.parser import parse_command_line
from outrider.diagnostics.diagnosis import diagnose_run
from outrider.diagnostics.evidence import RunEvidence
from outrider.diagnostics.fields import find_field

gymnasium.register("DiagnosticRoom-v0", RoomEnv)
SETTINGS = {"steps": 3_000, "replay_size": 4_000, "eval_episodes": 1, "discount": 0.9}
RANDOM_SETTINGS = {"epsilon_end": 1}


def train_in_room(directory, env_kwargs, **settings):
    train_small_run("DiagnosticRoom-v0", directory, env_kwargs=env_kwargs, **SETTINGS | settings)
    return RunEvidence.read(directory)


@pytest.mark.parametrize(
    ("env_kwargs", "settings", "title", "command"),
    [
        ({"goal": (3, 3)}, {}, None, None),
        ({"goal": (3, 3), "extra": "noise"}, {}, None, None),
        ({"side": 500, "time_limit": 3_000}, RANDOM_SETTINGS, "still finding new states", "resume"),
        ({}, RANDOM_SETTINGS, "exploration exhausted", "train"),
        ({}, {"epsilon_steps": 10_000}, "too few steps", "resume"),
        (
            {"extra": "clock"},
            RANDOM_SETTINGS,
            "novelty held by field observation[2] (clock)",
            "train",
        ),
        (
            {"extra": "noise"},
            RANDOM_SETTINGS,
            "novelty held by field observation[2] (noise)",
            "train",
        ),
        (
            {"goal": (3, 3)},
            RANDOM_SETTINGS | {"learning_rate": 1e-9},
            "reward found but not learned",
            "resume",
        ),
        ({}, {"learning_rate": 0.5, "target_period": 1, "double": False}, "unstable", "train"),
    ],
)
def test_diagnosis_names_the_cause_and_a_valid_command(
    tmp_path, env_kwargs, settings, title, command
):
    diagnosis = diagnose_run(train_in_room(tmp_path, env_kwargs, **settings))
    assert (diagnosis and diagnosis.title) == title
    if diagnosis:
        assert parse_command_line(shlex.split(diagnosis.command)[1:])[0] == command


@pytest.mark.learning
def test_default_agent_exhausts_576_pairs_and_is_not_told_to_resume(tmp_path):
    env = functools.partial(RoomEnv, side=12, time_limit=100)
    outrider.train(env, steps=12_000, out=tmp_path, eval_every=0)
    evidence = RunEvidence.read(tmp_path)
    assert len(evidence.exploration.discovery_steps) == 144
    diagnosis = diagnose_run(evidence)
    assert (diagnosis.title, "resume" in diagnosis.command) == ("exploration exhausted", False)


def test_episode_that_resuming_truncated_has_not_reached_the_threshold(tmp_path):
    train_small_run("MountainCar-v0", tmp_path, 300, eval_episodes=1)
    outrider.resume(tmp_path, steps=400)
    evidence = RunEvidence.read(tmp_path)
    assert -200 in evidence.get_series("train_return")
    assert (evidence.exploration.episodes.returns == -200).all()
    assert diagnose_run(evidence).explanation.startswith("No training episode has reached")


def test_collapse_is_unstable_but_noise_and_slow_progress_are_not(tmp_path):
    evidence = train_in_room(tmp_path, {"goal": (3, 3)})

    def diagnose_evaluations(returns):
        metrics = [{"steps": 1, "eval_return": x, "kept_return": max(returns)} for x in returns]
        diagnosis = diagnose_run(
            RunEvidence(tmp_path, evidence.record, metrics, evidence.exploration, True)
        )
        return diagnosis and diagnosis.title

    assert diagnose_evaluations([0, 1, 1, 0, 0, 1, 0]) == "unstable"
    assert diagnose_evaluations([0, 1, 0, 0, 0, 1, 1]) is None
    assert diagnose_evaluations([0.9, 1, 1, 0.9, 0.9, 0.9]) is None


def test_statistics_equal_those_of_the_observations_in_a_wrapped_buffer(tmp_path):
    observations = []

    class RecordingEnv(RoomEnv):
        def _observe(self):
            observations.append(super()._observe())
            return observations[-1]

    env = RecordingEnv(side=6, extra="clock", time_limit=9)
    train_small_run(env, tmp_path, 900, eval_every=0, **RANDOM_SETTINGS)
    exploration, expected = RunEvidence.read(tmp_path).exploration, np.array(observations[-300:])
    np.testing.assert_array_equal(exploration.values, expected)
    assert (exploration.is_complete, exploration.steps[-1]) == (False, 900)
    assert exploration.episodes.lengths.tolist() == [9] * 30

    def count_distinct(*columns):
        return len(np.unique(expected[:, columns], axis=0))

    assert len(exploration.discovery_steps) == count_distinct(0, 1, 2)
    assert [(x.kind, x.minimum, x.maximum, x.distinct_count) for x in exploration.fields] == [
        (kind, 0, expected[:, i].max(), count_distinct(i))
        for i, kind in enumerate(["state", "state", "clock"])
    ]
    shares = [1 - count_distinct(i) / count_distinct(0, 1) for i in (1, 0)]
    shares.append(1 - count_distinct(0, 1) / count_distinct(0, 1, 2))
    assert exploration.compute_novelty_shares() == pytest.approx(shares)


def test_report_has_the_diagnosis_fields_and_an_episode(tmp_path):
    train_in_room(tmp_path / "room", {"extra": "noise"}, **RANDOM_SETTINGS)
    page = outrider.report(tmp_path / "room", fields=["0", "observation[2]"]).read_text()
    assert "Diagnosis: novelty held by field observation[2]" in page
    assert "<td>observation[2]</td><td>noise</td>" in page
    assert "other logged metrics: seconds, episodes, updates" in page
    assert "image/gif" not in page
    with pytest.raises(outrider.UsageError, match="Unknown field 'speed'"):
        outrider.report(tmp_path / "room", fields=["0", "speed"])
    run = train_small_run(out=tmp_path / "grid")
    assert "data:image/gif" in outrider.report(run.folder).read_text()
    assert "<h2>ddqn on grid, 300 steps</h2>" in run._repr_html_()


def test_field_names_need_no_punctuation():
    names = ["observation['pos'][0]", "observation['pos'][1]", "observation['Key']"]
    assert [find_field(name, names) for name in ("pos.1", " key ", names[0])] == [1, 2, 0]
