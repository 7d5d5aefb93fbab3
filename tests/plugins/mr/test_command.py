import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import mendelax as mx
from mendelax.io.terminal import readable
from tests.targets import instruments

COLUMNS = "exposure outcome method n_variants estimate se lower upper p_value ess status"


def frame(one):
    return pl.DataFrame({"bx": one.bx[:, 0], "bxse": one.sx[:, 0], "by": one.by, "byse": one.sy})


@pytest.fixture
def table(tmp_path):
    frame(instruments(25)).write_csv(tmp_path / "pairs.csv")
    return tmp_path / "pairs.csv"


def test_the_command_prints_what_python_returns(command, table):
    code, printed, notes = command("mr", table, "--method", "horse,IVW")
    assert code == 0
    assert printed.columns[:11] == COLUMNS.split()
    assert "horse: sampled with importance" in notes
    for source in (table, pl.read_csv(table), pd.read_csv(table), instruments(25)):
        found = mx.mr(source, methods=["horse", "ivw"]).table
        np.testing.assert_allclose(found["estimate"], printed["estimate"], rtol=1e-12)


def test_unusable_rows_are_dropped_and_reported(command, table):
    clean = command("mr", table, "--method", "ivw")[1]
    table.write_text(table.read_text() + "0.1,0.01,NA,0.01\n0.1,0.01,0.2,0\n0.1,-1,0.2,0.1\n")
    code, found, notes = command("mr", table, "--method", "ivw")
    assert code == 0
    assert found.equals(clean)
    assert "Dropped 1 of 28 variants for a missing" in notes
    assert "Dropped 2 of 28 variants for a standard error of zero or less" in notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), ("bx,bxse,by\n1,1,1\n", "byse"), ("bx,bxse,by,byse\n1,1,high,1\n", "high")],
)
def test_a_bad_file_gets_one_message(command, table, text, cause):
    table.write_text(text)
    code, printed, message = command("mr", table, "--out", table.parent / "out")
    assert (code, printed, message.count("\n")) == (2, None, 1)
    assert "pairs.csv" in message
    assert cause in message
    assert not (table.parent / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "horze"], "horse"),
        (["--set", "tua=1"], "horse.tau"),
        (["--sampler", "magic"], "importance"),
        (["--overlap", "1.2"], "between -1 and 1"),
        (["--exposure-correlation", "0.2"], "two exposures"),
        (["--plugin", "absent.py"], "absent.py"),
    ],
)
def test_a_bad_option_names_the_remedy(command, table, options, cause):
    code, printed, message = command("mr", table, *options)
    assert (code, printed) == (2, None)
    assert cause in message


def test_pairs_keep_their_order_and_a_bad_one_costs_only_itself():
    sizes = {"z": 25, "few": 2, "a": 12}
    parts = [frame(instruments(n)).with_columns(outcome=pl.lit(k)) for k, n in sizes.items()]
    found = mx.mr(pl.concat(parts), methods="horse").table
    assert dict(found.select("outcome", "n_variants").iter_rows()) == sizes
    assert found["outcome"].to_list() == list(sizes)
    assert found["estimate"].is_null().to_list() == [False, True, False]
    assert found["estimate"][2] == mx.mr(parts[2], methods="horse").table["estimate"][0]


def test_out_repeats_without_change_and_guards_other_results(command, table, tmp_path):
    out = tmp_path / "out"
    run = ("mr", table, "--method", "ivw", "--out", out)

    def state():
        return {path: path.stat().st_mtime_ns for path in out.rglob("*.*")}

    printed = command(*run)[1]
    assert pl.read_csv(out / "results.tsv", separator="\t", null_values="NA").equals(printed)
    record, before = json.loads((out / "run.json").read_text()), state()
    assert (record["format_version"], record["seed"], record["finished"]) == (2, 1, True)
    assert command(*run)[0] == 0
    code, _, message = command(*run, "--set", "effects=fixed")
    assert code == 2
    assert "--overwrite" in message
    assert state() == before
    (out / "results.tsv").unlink()
    assert command(*run)[0] == 0
    assert state().keys() == before.keys()
    assert command(*run, "--seed", 2, "--overwrite")[0] == 0


def test_out_spares_files_that_it_did_not_write(command, table, tmp_path):
    (tmp_path / "results.tsv").write_text("mine")
    assert command("mr", table, "--method", "ivw", "--out", tmp_path)[0] == 2
    assert (tmp_path / "results.tsv").read_text() == "mine"


def test_a_terminal_gets_rounded_numbers_and_no_control_codes():
    text = readable(pl.DataFrame({"name": ["\x1b[2Jx"], "estimate": [1 / 3], "status": ["ok"]}))
    assert text.splitlines()[-1].split() == ["[2Jx", "0.3333", "ok"]
