"""Fallback fonts for characters that Matplotlib's default font lacks."""

import functools
import warnings

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text


def add_fallback_fonts(figure: Figure) -> None:
    """Add installed fonts for each text's characters, and escape those that no font has."""
    for text in figure.findobj(Text):
        if (content := text.get_text()).isascii():
            continue
        font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        missing = {c for c in content if c.isprintable() and not font.get_char_index(ord(c))}
        families = {character: _find_font_family(character) for character in sorted(missing)}
        fallbacks = dict.fromkeys(filter(None, families.values()))
        text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
        if escapes := {ord(c): f"<U+{ord(c):04X}>" for c, name in families.items() if not name}:
            text.set_text(content.translate(escapes))
            warnings.warn(
                f"No installed font can render {content!r}, so plots show its code points. Install "
                "one that can, such as Noto Sans CJK, and run outrider report again.",
                stacklevel=2,
            )


@functools.cache
def _find_font_family(character: str) -> str | None:
    # Matplotlib's cached list would miss a font that was installed after it was written.
    for path in _find_system_fonts():
        try:
            font = font_manager.get_font(path)
            if font.get_char_index(ord(character)):
                font_manager.fontManager.addfont(path)
                return font.family_name
        except RuntimeError, NotImplementedError:  # unreadable, or not scalable
            continue
    return None


@functools.cache
def _find_system_fonts() -> list[str]:
    """The paths of the installed fonts, with regular sans-serif faces first."""
    return sorted(
        font_manager.findSystemFonts(),
        key=lambda path: ("Sans" not in path, "Regular" not in path, path),
    )
