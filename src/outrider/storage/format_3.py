"""The migration from format 2 to 3, which renames keys and adds settings."""

import re

from outrider.storage.content import Content, FileKind

_PARAMS = r"(?:best_policy\.)?params"
_AGENT = rf"(?:{_PARAMS}|state\.learner)"
_OUTSIDE_BONUS = rf"{_AGENT}(?!\.bonus\.)(?:\..*)?"
_NORMALIZER = r"(?:state\.|best_policy\.)?normalizer"
_OPTIMIZED = r"state\.learner(?:\.(?:\w+_network|members|networks\.\d+|bonus))?"

# For each pattern of a parent's whole path, the new names of its children. They apply in order.
# No pattern reaches into a custom bonus or environment, whose field names are the user's.
_ARRAY_RENAMES = (
    (r"state", {"steps": "step_count", "updates": "update_count", "scales": "normalizer"}),
    (r"state", {"ring": "replay", "tally": "metrics"}),
    (r"best_policy", {"weights": "params", "scales": "normalizer"}),
    (r"env_state", {"elapsed": "step_count", "step": "time_step"}),
    (_NORMALIZER, {"batches": "batch_count", "largest_reward": "max_abs_reward"}),
    (rf"{_NORMALIZER}\.\w+\.\d+", {"deviation": "mean_deviation", "reach": "max_deviation"}),
    (rf"{_NORMALIZER}\.\w+\.\d+", {"binary": "is_binary"}),
    (r"state\.replay", {"memories": "recurrent_states", "written": "insert_count"}),
    (r"state\.replay", {"top_priority": "max_priority"}),
    (r"state\.metrics", {"open_episodes": "episode_totals", "episodes": "episode_count"}),
    (r"state\.metrics", {"first_reward": "first_reward_step", "finished": "finished_totals"}),
    (r"state\.metrics", {"updates": "update_count"}),
    (_PARAMS, {"trained": "members", "wary": "avoids_repeats"}),
    (_AGENT, {"benchmark": "task_network", "explorer": "explorer_network"}),
    (_AGENT, {"usual": "mean_uncertainty", "rewarded": "has_positive_reward"}),
    (_AGENT, {"results": "mode_statistics", "bonus_centre": "bonus_statistics.clipped_mean"}),
    (_OPTIMIZED, {"optimizer": "optimizer_state", "updates": "update_count"}),
    (_OUTSIDE_BONUS, {"policies": "policy_embeddings", "samples": "sample_count"}),
    (rf"{_OUTSIDE_BONUS}\.core", {"inputs": "input_layer", "recurrent": "recurrent_weight"}),
    (r"state\.actors", {"recent": "recent_steps"}),
    (r"state\.actors\.agent", {"trail": "action_history", "player": "behavior_mode"}),
    (r"state\.actors\.agent", {"elapsed": "step_count", "earned": "discounted_return"}),
    (r"state\.actors\.agent", {"repeated": "has_repeated", "exploring": "is_exploring"}),
    (r"state\.actors\.agent", {"state": "lstm_state", "states": "lstm_states"}),
    (r"state\.actors\.agent", {"action": "previous_action", "rung": "epsilon_fraction"}),
    (r"state\.actors\.agent", {"chooser": "meta_controller"}),
    (r"state\.actors\.agent\.action_history", {"places": "observation_hashes"}),
    (r"state\.actors\.agent\.meta_controller\.bandit", {"episodes": "episode_count"}),
)
_ROOT_RENAMES = {"kept": "best_policy", "episodes": "env_state"}
_ROOT_RENAMES |= {"weights": "params", "scales": "normalizer"}
_BUILTIN_BONUS_RENAMES = (
    (rf"{_AGENT}\.bonus\.(?:weights\.)?kept\..*", {"samples": "sample_count"}),
    (r"state\.actors\.agent\.bonus_memory", {"written": "insert_count"}),
)
_BUILTIN_BONUS_ARRAY = r"\.bonus\.(weights\.)?(kept\.target\.torso|trained\.inverse\.embedding)\."


def migrate_to_format_3(kind: FileKind, content: Content) -> Content:
    match kind:
        case FileKind.POLICY | FileKind.STATE:
            return _rename_arrays(content)
        case FileKind.RUN:
            return _migrate_run(content)
        case FileKind.MANIFEST:
            metadata = _rename_keys(content["notes"], has_episodes="has_env_state")
            metadata["selection"] = {"best_step": None} | _rename_keys(
                metadata["selection"], due="next_eval_step", rank="best_score", steps="best_step"
            )
            renames = {"written": "insert_counts", "row_layout": "item_layout"}
            return _rename_keys(
                content | {"notes": metadata, "capacity": None}, notes="metadata", **renames
            )
        case FileKind.STUDY:
            conditions = [_migrate_condition(arm) for arm in content["arms"]]
            return _rename_keys(content | {"arms": conditions}, arms="conditions")
        case FileKind.RESULT | FileKind.REPLAY_SEGMENT | FileKind.TRIAL_RESULT:
            return content


def _rename_keys(content: Content, **new_names: str) -> Content:
    return {new_names.get(key, key): value for key, value in content.items()}


def _rename_arrays(arrays: Content) -> Content:
    is_edqn = "state.learner.bonus_centre.mean" in arrays
    bonus_mean_name = "bonus_statistics.abs_mean" if is_edqn else "bonus_abs_mean"
    renames = [(_AGENT, {"bonus_size": bonus_mean_name}), *_ARRAY_RENAMES]
    if any(re.search(_BUILTIN_BONUS_ARRAY, name) for name in arrays):
        renames += _BUILTIN_BONUS_RENAMES

    def rename_array(name: str) -> str:
        root, separator, rest = name.partition(".")
        name = _ROOT_RENAMES.get(root, root) + separator + rest
        for parent, new_names in renames:
            for old, new in new_names.items():
                name = re.sub(rf"^({parent})\.{old}(?=\.|$)", rf"\1.{new}", name)
        return name

    return {rename_array(name): array for name, array in arrays.items()}


def _migrate_agent_settings(settings: Content) -> Content:
    added: Content = {"lstm": 0, "sequence": 16, "burn_in": 4, "grid_encoder": "convolution"}
    added |= {"max_priority_rate": 0.0, "target_rate": 0.0, "image_size": 0}
    added |= {"hindsight_share": 0.0, "demonstration_share": 0.125}
    if "epsilon_steps" in settings:
        added["action_noise"] = 0.1
    if "returns" in settings:  # the agents based on R2D2
        added |= {"advantage_learning": 0.0, "zero_head": False}
    if "family" in settings:
        added["pure_explorer"] = False
    settings = added | settings
    if "bonus" in settings:
        settings["bonus"] = _rename_keys(settings["bonus"], own="custom_class")
    return _rename_keys(settings, own_encoder="has_custom_encoder")


def _migrate_actions(actions: Content) -> Content:
    pairs = zip(actions["starts"], actions["counts"], strict=True)
    part = _rename_keys(actions, starts="minimums") | {"is_ordinal": False, "path": []}
    part["maximums"] = [start + count - 1 for start, count in pairs]
    return {"parts": [part], "is_factored": False}


def _migrate_run(run: Content) -> Content:
    def migrate_env(env: Content) -> Content:
        return _rename_keys(env, needs_code="requires_user_code")

    agent = _rename_keys(run["agent"], own_encoder="has_custom_encoder")
    changes = {
        "agent": agent
        | {"settings": _migrate_agent_settings(agent["settings"]), "custom_class": None},
        "env": migrate_env(run["env"]),
        "task": _rename_keys(run["task"], masked="has_mask", atari="is_atari")
        | {"actions": _migrate_actions(run["task"]["actions"])},
        "earlier_envs": [item | {"env": migrate_env(item["env"])} for item in run["earlier_envs"]],
    }
    return _rename_keys(run | changes, task="spec", options="run", earlier_envs="previous_envs")


def _migrate_condition(arm: Content) -> Content:
    migrated = {name: _migrate_agent_settings(arm[name]) for name in ("agent_facts", "run_facts")}
    space_settings = {"wrappers": [], "action_bins": 41, "factored_actions": False}
    migrated["run_facts"] = space_settings | migrated["run_facts"]
    return _rename_keys(
        arm | migrated,
        env_facts="env_settings",
        agent_facts="agent_settings",
        run_facts="run_settings",
    )
