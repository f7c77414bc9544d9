"""The latest value of each logged `info` key in an episode. This module must not import JAX."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from outrider.envs.validation import InvalidValueError, validate_reward


def convert_info_value(value: object) -> float:
    """NaN unless `value` is one finite number or boolean. A log entry must not stop a run."""
    try:
        return validate_reward(value)
    except InvalidValueError:
        return math.nan


class BatchInfoTracker:
    """Reads the `info` of a vector environment, in which `_KEY` marks the rows that have `KEY`."""

    def __init__(self, keys: Sequence[str], num_envs: int) -> None:
        self._keys, self._values = keys, np.full((num_envs, len(keys)), None)

    def update(self, info: Mapping[str, Any], is_selected: np.ndarray) -> None:
        for column, key in enumerate(self._keys):
            if np.shape(values := info.get(key, ()))[:1] == is_selected.shape:
                for index in np.flatnonzero(is_selected & info.get(f"_{key}", True)):
                    self._values[index, column] = np.asarray(values)[index]

    def end_episodes(self, has_ended: np.ndarray) -> np.ndarray | None:
        """`TimeStep.info`, or None if no episode has ended."""
        if not (self._keys and has_ended.any()):
            return None
        values = np.vectorize(convert_info_value, [float])(self._values)
        self._values[has_ended] = None
        return np.asarray(values)
