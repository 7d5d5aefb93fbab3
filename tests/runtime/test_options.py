"""One options class gives the command line, Python, validation, help and the record."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Literal

import polars as pl
import pytest

import mendelax as mx
from mendelax.runtime.catalogue import commands_with
from mendelax.runtime.parser import build_parser


class EchoOptions(mx.RunOptions):
    word: str = mx.argument("what to repeat")
    times: int = mx.option("how often", default=2, between=(1, 5))
    share: float | None = mx.option("up to 100%", default=None, between=(0, 1))
    case: Literal["asIs", "upper"] = mx.option("the letters' case", default="asIs")
    tags: str | Sequence[str] = mx.option("labels", default=(), flag="--tag")
    space: bool = mx.option("put spaces between", default=True)

    def __check__(self):
        if self.times == 1 and not self.space:
            raise mx.InputError("One word has no spaces to leave out.")


@dataclass(frozen=True, eq=False, repr=False)
class Echo(mx.Result):
    table: pl.DataFrame


@mx.command(EchoOptions)
def echo(options, run):
    """Repeat a word."""
    text = (" " * options.space).join([options.word] * options.times)
    return Echo(pl.DataFrame({"text": [text.upper() if options.case == "upper" else text]}))


def parsed(line):
    options = vars(build_parser({"echo": echo}).parse_args(["echo", *line.split()]))
    assert options.pop("command") is echo
    return options


def test_the_command_line_gives_the_python_arguments():
    given = parsed("hi --times 3 --share .5 --case ASIS --tag a --tag b --no-space --set k=v")
    assert given == {
        **{"word": "hi", "times": 3, "share": 0.5, "case": "asIs", "tags": ["a", "b"]},
        **{"space": False, "settings": {"k": "v"}},
    }
    assert echo(**given).table["text"].item() == "hihihi"
    assert echo(**parsed("hi")).table["text"].item() == echo("hi").table["text"].item() == "hi hi"


def test_a_second_value_is_refused_unless_it_overrides_a_script(capsys):
    assert parsed("hi --seed 1 --seed 2")["seed"] == 2
    with pytest.raises(SystemExit):
        parsed("hi --times 1 --times 3")
    assert "only once" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": 6}, "--times is 6; give a whole number between 1 and 5"),
        ({"times": 1.5}, "whole number"),
        ({"share": float("nan")}, "--share is nan"),
        ({"case": "lower"}, "choose from asIs, upper"),
        ({"space": "no"}, "True or False"),
        ({"time": 3}, "has no option 'time'"),
        ({"times": 1, "space": False}, "One word"),
        ({"sampler": "gibs"}, "Unknown sampler 'gibs'"),
    ],
)
def test_a_bad_value_is_named(options, message):
    with pytest.raises(mx.InputError, match=message):
        echo("hi", **options)


def test_help_has_every_option_with_its_type_and_default(capsys):
    times = inspect.signature(echo).parameters["times"]
    assert (times.annotation, times.default) == (int, 2)
    assert "times: How often." in echo.__doc__
    with pytest.raises(SystemExit):
        parsed("--help")
    shown = " ".join(capsys.readouterr().out.split())
    assert "how often (default 2)" in shown and "up to 100%" in shown


def test_the_record_has_the_settings_and_not_the_circumstances(tmp_path):
    echo("hi", times=3, seed=7, device="cpu", out=tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["command"], record["seed"]) == ("echo", 7)
    assert record["options"] == {"word": "hi", "times": 3}


def test_every_built_in_command_is_a_python_function_with_described_options():
    for name, entry in commands_with(installed=False).commands.items():
        assert getattr(mx, name) is entry.item
        for option in inspect.signature(entry.item).parameters:
            assert f"    {option}: " in entry.item.__doc__, (name, option)


def test_a_result_loads_with_its_plugin_and_as_tables_without(tmp_path):
    plugin = ModuleType("echoes")
    vars(plugin).update(mendelax_commands=mx.hookimpl(lambda: {"echo": echo}), Echo=Echo)
    table = echo("=hi", out=tmp_path).table
    whole, bare = mx.load(tmp_path, plugins=plugin), mx.load(tmp_path)
    assert type(whole) is Echo and whole.table.equals(table)
    assert bare.findings["code"].to_list() == ["tables-only"] and bare.table.equals(table)
