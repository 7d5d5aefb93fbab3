import inspect
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import mendelax as mx
from mendelax.cli.main import build_parser
from mendelax.kernel import hooks
from tests.targets import instruments

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
PLUGIN = ("--plugin", EXAMPLES / "regression.py")


def test_fit_by_group_matches_least_squares_in_any_row_order(command, tmp_path):
    code, table, notes = command(
        "fit", "regression", EXAMPLES / "doses.csv", "--by", "tissue", *PLUGIN
    )
    assert code == 0
    assert " ".join(table.columns[:8]) == "tissue parameter estimate se lower upper ess status"
    assert table["parameter"].to_list() == ["intercept", "slope", "noise"] * 3
    assert "importance (the model has 3 continuous parameters)" in notes
    doses = pl.read_csv(EXAMPLES / "doses.csv")
    again = mx.fit("regression", doses.reverse(), by="tissue", plugins=PLUGIN[1]).table
    for found in (table, again):
        for row in found.filter(parameter="slope").iter_rows(named=True):
            own = doses.filter(tissue=row["tissue"])
            slope = np.polyfit(own["x"], own["y"], 1)[0]
            assert row["estimate"] == pytest.approx(slope, abs=0.1 * row["se"])


def test_fit_names_a_missing_column(command, tmp_path):
    (tmp_path / "t.csv").write_text("x,z\n1,2\n")
    code, _, message = command("fit", "regression", tmp_path / "t.csv", *PLUGIN)
    assert code == 2
    assert "'y'" in message


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent_library", "absent_library"),
        ("def broken(:", "SyntaxError"),
        ("x = 1", "registers nothing"),
        ("@mx.hookimpl\ndef mendelax_models(): return {'horse': Horse}", "taken"),
        ("@mx.hookimpl\ndef mendelax_models(): return {'new': 3}", "not a mendelax.Model"),
        ("@mx.hookimpl\ndef mendelax_models(): return 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_faulty_plugin_breaks_nothing_else(command, tmp_path, source, cause):
    path = tmp_path / "faulty.py"
    path.write_text(
        f"import mendelax as mx\nfrom mendelax.plugins.methods.horse import Horse\n{source}"
    )
    code, table, message = command("plugins", "--plugin", path, *PLUGIN)
    assert code == 0
    assert cause in message
    assert "faulty.py" in message
    assert table.filter(name="horse")["source"].to_list() == ["built-in"]
    assert table.filter(name="regression")["options"].to_list() == ["prior_sd=10.0"]


def test_an_outside_mr_model_works_like_a_built_in(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(EXAMPLES / "mendelax-meta"), *sys.path])
    import mendelax_meta

    options = {"plugins": mendelax_meta, "settings": {"student.df": 3}}
    result = mx.mr(instruments(), methods="student,ivw", **options)
    assert result.table["estimate"][0] == pytest.approx(0.2, abs=3 * result.table["se"][0])
    assert result.table["status"].to_list() == ["ok", "ok"]
    several = mx.mr(instruments(effects=(0.1, 0.2)), methods="student", **options).table
    assert several["status"].to_list() == ["not run: takes one exposure only"] * 2


def test_every_hook_is_documented():
    guide = (ROOT / "docs" / "plugins.md").read_text()
    assert [name for name in dir(hooks) if name.startswith("mendelax_") and name not in guide] == []


def test_every_option_is_a_python_argument_of_the_same_name():
    (commands,) = (each for each in build_parser()._actions if each.choices)
    for name, parser in commands.choices.items():
        arguments = inspect.signature(getattr(mx, name)).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in arguments.values()):
            assert {each.dest for each in parser._actions} - {"help"} <= set(arguments), name
