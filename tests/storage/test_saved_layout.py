"""The saved keys, shapes and dtypes match the snapshot of the current format."""

import dataclasses
from pathlib import Path

import jax
import saved_cases
from support.inspection import make_plan
from support.runs import read_manifest, train_small_run

from outrider.envs.adapters.atari import AtariProtocol
from outrider.results.study import Condition, Study
from outrider.results.trial_result import TrialResult
from outrider.storage.arrays import flatten_with_names
from outrider.storage.checkpoint import describe_item_layout
from outrider.storage.migrations import FORMAT
from outrider.training.checkpointer import CheckpointArrays

SNAPSHOT_PATH = Path(__file__).parents[1] / f"saved/layout-{FORMAT}.txt"


def list_key_paths(content, prefix=""):
    if isinstance(content, list | tuple):
        return {path for item in content for path in list_key_paths(item, prefix)} or {prefix}
    if not isinstance(content, dict):
        return {prefix}
    return {path for key in content for path in list_key_paths(content[key], f"{prefix}.{key}")}


def describe_layout(run_directory):
    """Every key and array that the fixtures' settings currently save, as sorted lines."""
    run = train_small_run(out=run_directory, steps=30)
    lines = {f"manifest{path}" for path in list_key_paths(read_manifest(run_directory))}
    lines = {line for line in lines if ".history." not in line}  # metrics need no migration
    lines |= {f"result.{key}" for key in run.get_summary()}
    for cls in (Study, Condition, TrialResult, AtariProtocol):
        lines |= {f"{cls.__name__}.{field.name}" for field in dataclasses.fields(cls)}
    for case, (env, agent, settings) in saved_cases.CASES.items():
        settings = saved_cases.SHARED_SETTINGS | settings | {"mask_layout": "combinations"}
        plan = make_plan(env, agent, **settings)
        content = dataclasses.asdict(plan.record) | {"versions": None}
        lines |= {f"{case}: run{path}" for path in list_key_paths(content.pop("agent"), ".agent")}
        lines |= {f"run{path}" for path in list_key_paths(content)}
        step, jax_env = plan.compiled_step.step, plan.env_factory.jax_env
        lines.add(f"{case}: item {', '.join(describe_item_layout(step.replay_buffer))}")
        env_state = jax_env and jax.eval_shape(jax_env.reset_unbatched, jax.random.key(0))
        arrays = CheckpointArrays(
            plan.compiled_step.state_shapes, env_state, step.actor.get_policy_shapes()
        )
        lines |= {
            f"{case}: {name} {leaf.dtype}{list(leaf.shape)}"
            for name, leaf in flatten_with_names(arrays.exclude_replay_items()).items()
            if ".metrics.sums." not in name
        }
    return sorted(lines)


def test_layout_changes_only_with_a_migration(tmp_path):
    actual = describe_layout(tmp_path / "run")
    (candidate_path := tmp_path / SNAPSHOT_PATH.name).write_text("\n".join(actual) + "\n")
    expected = SNAPSHOT_PATH.read_text().splitlines() if SNAPSHOT_PATH.exists() else []
    assert sorted(set(actual) ^ set(expected)) == [], (
        "The saved layout changed. If this format is released, add a function to "
        "storage/migrations.py and run this test again. "
        f"Then copy {candidate_path} to {SNAPSHOT_PATH.parent}."
    )
