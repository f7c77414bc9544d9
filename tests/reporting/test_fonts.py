import warnings

import pytest
from matplotlib.figure import Figure

from outrider.reporting import fonts, plotting


def draw_title(title):
    with plotting.use_plot_style():
        figure = Figure()
        text = figure.suptitle(title)
        plotting.render_figure(figure, caption="")
    return text


@pytest.fixture
def system_fonts(monkeypatch):
    paths = []
    monkeypatch.setattr(fonts, "_find_system_fonts", lambda: paths)
    fonts._find_font_family.cache_clear()
    yield paths
    fonts._find_font_family.cache_clear()


def test_label_falls_back_to_a_font_with_its_characters(system_fonts):
    system_fonts.append(fonts.font_manager.findfont("STIXGeneral"))
    with warnings.catch_warnings(action="error"):  # Matplotlib warns of each missing glyph
        text = draw_title("の é")  # STIX has this one kana, and DejaVu has none
    assert (text.get_text(), text.get_fontfamily()[-1]) == ("の é", "STIXGeneral")


def test_label_without_a_font_is_escaped(system_fonts):
    with pytest.warns(UserWarning, match="No installed font") as record:
        assert draw_title("基线 a").get_text() == "<U+57FA><U+7EBF> a"
    assert len(record) == 1
