"""Directories of every released format load completely. Never regenerate those in saved/."""

import copy
import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
import saved_cases
from numpy.testing import assert_allclose
from support.runs import read_files, read_manifest, train_small_run

import outrider
from outrider.storage import migrations
from outrider.storage.content import FileKind
from outrider.storage.format_3 import migrate_to_format_3
from outrider.storage.migrations import FORMAT
from outrider.training.compiled_step import get_compiled_step

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "saved"
RUN_NAMES = sorted(
    path.relative_to(FIXTURE_DIRECTORY).with_suffix("")
    for path in FIXTURE_DIRECTORY.glob("*/*.json")
)
UNRELEASED = {
    "ranger",
    "auto",
    "counts",
    "feature-counts",
    "e3b",
    "noveld",
}  # without fixtures until a release
pytestmark = pytest.mark.filterwarnings("ignore:.*learning_starts")


def copy_fixture(name, tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / "copy")


def test_fixtures_cover_every_released_agent_and_bonus():
    records = [
        json.loads(path.read_text())["agent"]
        for path in FIXTURE_DIRECTORY.glob("format-1/*/run.json")
    ]
    bonuses = {record["settings"].get("bonus", {}).get("name") for record in records}
    assert {record["name"] for record in records} == outrider.available()[
        "agents"
    ].keys() - UNRELEASED
    assert bonuses >= outrider.available()["bonuses"].keys() - UNRELEASED


@pytest.mark.parametrize("name", RUN_NAMES, ids=str)
def test_saved_run_loads_resumes_and_reports(name, tmp_path):
    directory, case = copy_fixture(name, tmp_path), name.name
    for policy, expected in json.loads(
        (FIXTURE_DIRECTORY / name).with_suffix(".json").read_text()
    ).items():
        actual = saved_cases.compute_q_values(case, directory, policy)
        assert_allclose(actual, expected, rtol=1e-3, atol=1e-4, err_msg=policy)
    assert read_files(directory) == read_files(FIXTURE_DIRECTORY / name)

    env, saved_rows = saved_cases.CASES[case][0], read_manifest(directory)["notes"]["history"]
    arguments = saved_cases.get_user_code(case) | ({} if isinstance(env, str) else {"env": env})
    run = outrider.resume(directory, steps=90, **arguments)
    assert run.metrics[:2] == saved_rows
    assert run.metrics[-1]["updates"] == (run.steps - 20) // 2 >= 35
    assert read_manifest(directory)["format"] == FORMAT
    assert f"{run.steps} of 90 steps" in outrider.report(directory).read_text()


@pytest.mark.parametrize(
    ("name", "observation_size", "expected"),
    [
        ("edqn", 2, [-0.20192, 0.4324, -0.23965, 0.25868, -0.13009, 0.79824, 0.25466, -0.4695]),
        ("noisy", 4, [1.57304, -0.48956]),
    ],
)
def test_run_from_older_jax_loads_and_resumes(name, observation_size, expected, tmp_path):
    directory = copy_fixture(f"format-1-early/{name}", tmp_path)
    assert outrider.load(directory).q_values([0.1] * observation_size) == pytest.approx(
        expected, abs=1e-4
    )
    run = outrider.resume(directory, steps=90)
    assert [(row["steps"], row["updates"]) for row in run.metrics] == [(30, 20), (60, 50), (90, 80)]


@pytest.mark.parametrize("name", ["format-1", "format-1-early"])
def test_saved_comparison_continues_with_saved_defaults(name, tmp_path):
    directory = copy_fixture(f"{name}/comparison", tmp_path)
    assert "2 of 2 runs" in outrider.report(directory).read_text()
    arguments = saved_cases.COMPARISON_ARGUMENTS | {
        "agents": ["noisy"],
        "episodes": 2,
        "out": directory,
    }
    with pytest.warns(UserWarning, match="saved settings: .*(discount=0.95|rewards=scale)"):
        study = outrider.compare(**arguments, seeds=2)
    assert [run.status for run in study.runs] == ["finished"] * 3
    old_settings, new_settings = (
        json.loads(path.read_text())["agent"]["settings"]
        for path in sorted(directory.glob("runs/*/noisy/*/run.json"))
    )
    assert new_settings.items() > old_settings.items() and new_settings["advantage_learning"] == 0
    with pytest.raises(outrider.FolderError, match=r"learning_rate = 0\.001, not 0\.5"):
        outrider.compare(**arguments, seeds=3, learning_rate=0.5)


def test_migration_does_not_modify_its_argument():
    directory = FIXTURE_DIRECTORY / "format-1-early/noisy-categorical"
    for kind, content in [
        (FileKind.RUN, json.loads((directory / "run.json").read_text())),
        (FileKind.MANIFEST, read_manifest(directory)),
        (FileKind.STATE, safetensors.numpy.load_file(directory / "checkpoint/state-1.safetensors")),
        (
            FileKind.STUDY,
            json.loads((FIXTURE_DIRECTORY / "format-1/comparison/study.json").read_text()),
        ),
    ]:
        original = copy.deepcopy(content)
        assert repr(migrations.migrate(kind, content, 1)) != repr(original)
        np.testing.assert_equal(content, original)


def test_every_file_passes_through_migrations(tmp_path, monkeypatch):
    kinds = set()
    monkeypatch.setattr(
        migrations,
        "_MIGRATIONS",
        (*migrations._MIGRATIONS, lambda kind, content: kinds.add(kind) or content),
    )
    directory = copy_fixture("format-1/comparison", tmp_path)
    outrider.report(directory)
    outrider.report(run_directory := directory / "runs/deep-sea-3/noisy/seed-1000")
    outrider.resume(run_directory, steps=61)
    assert kinds == set(FileKind)


# The keys that format 3 renames in Outrider's own state. User code may use the same names.
FORMAT_2_KEYS = """
steps updates scales ring tally weights elapsed step batches largest_reward deviation reach binary
memories written top_priority open_episodes episodes first_reward finished trained wary benchmark
explorer usual rewarded results bonus_centre bonus_size optimizer policies samples recent trail
player earned repeated exploring state states action rung chooser places kept core.inputs
core.recurrent benchmark.optimizer members.updates bandit.episodes
""".split()  # noqa: SIM905


@pytest.mark.parametrize(
    ("kind", "old_prefix", "new_prefix"),
    [
        (FileKind.POLICY, "weights.bonus.trained", "params.bonus.trained"),
        (FileKind.POLICY, "weights.bonus.kept", "params.bonus.kept"),
        (FileKind.STATE, "kept.weights.bonus.kept", "best_policy.params.bonus.kept"),
        (FileKind.STATE, *["state.learner.bonus.weights.trained"] * 2),
        (FileKind.STATE, *["state.learner.bonus.weights.kept"] * 2),
        (
            FileKind.STATE,
            "state.learner.bonus.optimizer.0.mu",
            "state.learner.bonus.optimizer_state.0.mu",
        ),
        (FileKind.STATE, *["state.actors.agent.bonus_memory"] * 2),
        (FileKind.STATE, "episodes.state", "env_state.state"),
    ],
)
def test_format_3_preserves_array_names_of_custom_bonus_and_env(kind, old_prefix, new_prefix):
    suffixes = [*FORMAT_2_KEYS, *(f"module.{key}.mean" for key in FORMAT_2_KEYS)]
    arrays = {f"{old_prefix}.{suffix}": index for index, suffix in enumerate(suffixes)}
    expected = {f"{new_prefix}.{suffix}": index for index, suffix in enumerate(suffixes)}
    assert migrate_to_format_3(kind, arrays) == expected


@dataclasses.dataclass(frozen=True, kw_only=True)
class MetricBonus(outrider.Bonus):
    metric_name = "before"

    def init(self, task, key):
        return outrider.BonusWeights(trained=jax.numpy.zeros(()))

    def loss(self, weights, batch):
        return weights.trained**2, {self.metric_name: jax.numpy.float32(1)}


def test_run_resumes_after_a_metric_is_added_and_another_removed(tmp_path, monkeypatch):
    train_small_run(out=tmp_path, steps=100, bonus=MetricBonus())
    monkeypatch.setattr(MetricBonus, "metric_name", "after")
    get_compiled_step.cache_clear()
    run = outrider.resume(tmp_path, steps=200, bonus=MetricBonus())
    assert [(row.get("before"), row.get("after")) for row in run.metrics] == [(1, None), (None, 1)]
    assert {"before", "after"} <= set((tmp_path / "metrics.csv").read_text().split()[0].split(","))
