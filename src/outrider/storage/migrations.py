"""Upgrades of saved files to the current format, applied in memory as each file is read.

To change what is saved, append one pure function to `_MIGRATIONS`, which raises `FORMAT`. Give each
new setting or state field the value that reproduces the earlier behavior. A function must not read
the current classes or defaults, since those continue to change.
"""

from outrider.storage.content import Content, FileKind
from outrider.storage.format_2 import migrate_to_format_2
from outrider.storage.format_3 import migrate_to_format_3

_MIGRATIONS = (migrate_to_format_2, migrate_to_format_3)
FORMAT = len(_MIGRATIONS) + 1


def migrate(kind: FileKind, content: Content, version: int) -> Content:
    """`content` of format `version` in the current format. The argument is not modified."""
    if version < 1:
        raise ValueError(f"there is no format {version}")
    for migration in _MIGRATIONS[version - 1 :]:
        content = migration(kind, content)
    return content
