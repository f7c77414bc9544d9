"""Saving a run's state and policy, and restoring them."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from outrider.envs.base import EnvState
from outrider.errors import FolderError
from outrider.inference.actor import PolicyState
from outrider.loggers.base import MetricsRow
from outrider.runtime.pytree import copy_to_host, map_leaves
from outrider.storage.arrays import encode_leaf, flatten_with_names
from outrider.storage.checkpoint import CheckpointStore
from outrider.storage.content import FileKind
from outrider.storage.serialization import read_tree, translate_read_errors, write_tree
from outrider.training.compiled_step import CompiledStep
from outrider.training.metrics import ROW_FIELDS
from outrider.training.policy_selection import SelectionState
from outrider.training.run_directory import POLICY_FILE
from outrider.training.step import TrainState


class TrainerState(NamedTuple):
    """The part of a run's state that is on the host."""

    history: list[MetricsRow]
    seconds: float = 0.0
    selection: SelectionState | None = None


class Snapshot(NamedTuple):
    train_state: TrainState
    env_state: EnvState | None  # None if the environments must be reset
    trainer_state: TrainerState


class CheckpointArrays(NamedTuple):
    state: TrainState
    env_state: EnvState | None
    best_policy: PolicyState | None

    def exclude_replay_items(self) -> CheckpointArrays:
        """They are saved separately, in segments."""
        replay = self.state.replay._replace(items=None)  # type: ignore[arg-type]
        return self._replace(state=self.state._replace(replay=replay))


class Checkpointer:
    def __init__(self, run_directory: Path, compiled_step: CompiledStep) -> None:
        self._compiled_step, self._policy_path = compiled_step, run_directory / POLICY_FILE
        self._store = CheckpointStore(run_directory, compiled_step.step.replay_buffer)
        self.has_checkpoint = self._store.exists
        if self._policy_path.exists() and not self.has_checkpoint:
            # A policy is only written after a checkpoint, so that has been deleted.
            raise FolderError(
                f"{self._store.manifest_path} is missing, and restarting would overwrite the run's "
                "policy. Restore the checkpoint from a backup, or train in a new directory."
            )

    def save(self, snapshot: Snapshot, *, is_final: bool) -> None:
        state, env_state, (history, seconds, selection) = snapshot
        assert selection
        metadata = {
            "seconds": seconds,
            "selection": {k: v for k, v in selection._asdict().items() if k != "best_policy"},
            "history": history,
            "is_final": is_final,
            "has_env_state": env_state is not None,
        }
        arrays = CheckpointArrays(state, env_state, selection.best_policy)
        self._store.save(arrays.exclude_replay_items(), state.replay, metadata)

    def save_policy(self, policy_state: PolicyState) -> None:
        write_tree(self._policy_path, policy_state)

    def restore(self, env_state_shapes: EnvState | None) -> Snapshot:
        """Without `env_state_shapes`, open episodes are truncated."""
        step, shapes = self._compiled_step.step, self._compiled_step.state_shapes
        with translate_read_errors(self._store.manifest_path):
            metadata = self._store.metadata
            history, seconds = metadata["history"], metadata["seconds"]
            selection, is_final = SelectionState(**metadata["selection"]), metadata["is_final"]
            template = CheckpointArrays(
                shapes,
                env_state_shapes if metadata["has_env_state"] else None,
                None if selection.best_step is None else step.actor.get_policy_shapes(),
            )
        # A metric that is new since the checkpoint has a sum of 0.
        sums = {f"state.metrics.{name}": getattr(shapes.metrics, name) for name in ROW_FIELDS}
        zero_sums = {k: np.zeros(x.shape, x.dtype) for k, x in flatten_with_names(sums).items()}
        saved = self._store.load_tree(template.exclude_replay_items(), zero_sums)

        selection = selection._replace(best_policy=saved.best_policy)
        last_policy = copy_to_host(step.get_policy_state(saved.state))
        # The final evaluation follows the final checkpoint, so only the policy file has its result.
        if is_final and self._is_saved_policy(last_policy):
            step_count = int(saved.state.step_count)
            selection = selection._replace(best_policy=last_policy, best_step=step_count)

        items = self._store.load_items(self._compiled_step.init_replay().items)
        state, env_state = map_leaves(jnp.array, (saved.state, saved.env_state))
        state = state._replace(replay=state.replay._replace(items=items))
        if env_state is None and max(self._store.insert_counts):
            state = self._compiled_step.truncate_episodes(state, np.arange(step.num_envs))
        return Snapshot(state, env_state, TrainerState(history, seconds, selection))

    def _is_saved_policy(self, policy_state: PolicyState) -> bool:
        try:
            saved = read_tree(self._policy_path, FileKind.POLICY, policy_state)
        except FolderError:  # resuming then writes the checkpoint's best policy again
            return False
        pairs = zip(jax.tree.leaves(saved), jax.tree.leaves(policy_state), strict=True)
        return all(encode_leaf(a).tobytes() == encode_leaf(b).tobytes() for a, b in pairs)
