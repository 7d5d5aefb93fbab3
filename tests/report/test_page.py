import math
from xml.etree import ElementTree

import matplotlib as mpl
import polars as pl
import pytest

from mendelax.report import style, words
from mendelax.report.page import MOST_ROWS, Chart, Items, Section, Table, fragment, page_files
from tests.plugins.mr.support import HOSTILE, Page


@style.styled
def labelled(text):
    figure, axes = style.canvas()
    axes.plot([0, 1])
    axes.set_xlabel(style.plain(text))
    return figure


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", HOSTILE)
def test_any_text_stays_text(text):
    chart = Chart("one", text, text, lambda: labelled(text))
    files = page_files(
        text, [Section(text, [text, Items([text], text), Table([{text: text}]), chart])]
    )
    page = Page(files["report.html"])
    assert not {"script", "img"} & set(page.tags)
    assert page.rows == [[text], [text]]
    assert text.replace("\x01", " ") in ElementTree.fromstring(files["figures/one.svg"]).itertext()


def test_a_page_is_self_contained_repeatable_and_has_unique_ids():
    charts = [Chart(name, name, "", lambda: labelled("x")) for name in ("a", "b")]
    files = page_files("title", charts)
    assert files == page_files("title", charts)
    assert "http" not in files["report.html"].replace("http-equiv", "")
    ids = [value for name, value in Page(files["report.html"]).attributes if name == "id"]
    assert len(ids) == len(set(ids)) > 0


def test_drawing_leaves_the_users_settings_alone():
    with mpl.rc_context({"font.size": 31, "text.parse_math": False}):
        before = dict(mpl.rcParams)
        assert ">$5<" in labelled("$5")._repr_svg_()
        assert dict(mpl.rcParams) == before


def test_empty_blocks_are_left_out():
    page = Page(
        fragment([Section("Gone", [None, Items([]), Table([]), Section("Too", [])]), "Here"])
    )
    assert "Here" in page.text
    assert not {"section", "table", "ul"} & set(page.tags)


def test_a_long_table_is_cut_and_says_so():
    page = Page(fragment([Table.of(pl.DataFrame({"n": range(5000)}))]))
    assert len(page.rows) == MOST_ROWS + 1
    assert "of 5,000 rows" in page.text


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.5, "0.500"), (-123.4, "−123"), (999.7, "1,000"), (2e-7, "2.00e−07"), (math.nan, "")],
)
def test_numbers(value, text):
    assert words.number(value) == text


def test_rounding_hides_neither_a_narrow_interval_nor_the_side_of_five_percent():
    assert words.interval(1.0002, 1.0001, 1.0003) == ("1.00020", "1.00010 to 1.00030")
    assert words.p_value(0.0497) == "0.0497"
    assert words.p_equals(0.0) == "p < 1e−300"
