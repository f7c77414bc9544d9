"""The kinds of saved file."""

import enum
from typing import Any

type Content = dict[str, Any]
"""A JSON object, or arrays by name."""


class FileKind(enum.Enum):
    RUN = enum.auto()
    RESULT = enum.auto()
    POLICY = enum.auto()
    MANIFEST = enum.auto()
    STATE = enum.auto()
    REPLAY_SEGMENT = enum.auto()
    STUDY = enum.auto()
    TRIAL_RESULT = enum.auto()
