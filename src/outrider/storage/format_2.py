"""The migration from format 1 to 2, which adds settings and state fields."""

import numpy as np

from outrider.storage.content import Content, FileKind


def migrate_to_format_2(kind: FileKind, content: Content) -> Content:
    """Format 1 was also written before some of its own settings and fields existed."""

    def add_agent_settings(name: str, settings: Content) -> Content:
        added: Content = {"convolutions": "nature", "pooling": "off", "standardize_pixels": False}
        added |= {"cut_returns": False, "action_gap_limit": 0.3, "sparse_updates": False}
        if name == "scout":
            added["frequent_reward_share"] = settings["benchmark_share"]
        is_recurrent = name in ("r2d2", "rnd", "ngu", "agent57")
        return added | ({} if is_recurrent else {"advantage_learning": 0.0}) | settings

    def add_table_noise(arrays: Content) -> Content:
        # A noisy network's embedding table has no noise in the earliest files.
        return {
            f"{name}_sigma": np.zeros_like(table)
            for name, table in arrays.items()
            if name.endswith(".torso.encoder.table")
            and name.replace("torso.encoder.table", "head.advantage.weight_sigma") in arrays
        } | arrays

    def add_reward_rate(arrays: Content) -> Content:
        added: Content = {}
        for prefix in ("weights.", "kept.weights."):
            if f"{prefix}rewarded" in arrays:
                added[f"{prefix}has_frequent_rewards"] = np.zeros((), bool)
        if "state.learner.rewarded" in arrays:
            for field in ("mean", "samples"):
                added[f"state.learner.positive_reward_rate.{field}"] = np.zeros((), np.float32)
        return added | arrays

    added_options = {"actors": None, "mask_source": "info", "mask_layout": "combinations"}

    def migrate_arm(arm: Content) -> Content:
        name = arm["agent_facts"]["agent"]
        return arm | {
            "agent_facts": add_agent_settings(name, arm["agent_facts"]),
            "run_facts": added_options | add_agent_settings(name, arm["run_facts"]),
            "explicit_settings": [],
        }

    match kind:
        case FileKind.RUN:
            agent, task = content["agent"], content["task"]
            return content | {
                "agent": agent | {"settings": add_agent_settings(agent["name"], agent["settings"])},
                "options": {"chunk_steps": 32} | added_options | content["options"],
                "task": task | {"mask_source": "info", "mask_layout": "combinations"},
                "max_episode_steps": None,
                "earlier_envs": [],
            }
        case FileKind.POLICY:
            return add_reward_rate(add_table_noise(content))
        case FileKind.MANIFEST:
            return content | {"row_layout": None, "notes": content["notes"] | {"is_final": True}}
        case FileKind.STATE:
            rounding_errors = np.zeros_like(content["state.tally.open_episodes"])
            arrays = add_reward_rate(add_table_noise(content))
            return arrays | {"state.tally.rounding_errors": rounding_errors}
        case FileKind.STUDY:
            return content | {"arms": [migrate_arm(arm) for arm in content["arms"]]}
        case FileKind.TRIAL_RESULT:
            return {"mean_coverage": None, "cut_episodes": 0} | content
        case FileKind.RESULT | FileKind.REPLAY_SEGMENT:
            return content
