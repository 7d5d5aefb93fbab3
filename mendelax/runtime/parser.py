"""The command line's parser, made from the registered commands' options classes."""

import argparse
import types
from collections.abc import Callable, Mapping
from typing import Any

from mendelax.options import Option, declared_options, flag
from mendelax.runtime.catalogue import commands_with, summary_of
from mendelax.version import __version__

# Options left out take their class's defaults, so that defaults are written once.
_OPTIONAL: dict[str, Any] = {"argument_default": argparse.SUPPRESS, "allow_abbrev": False}


def build_parser(
    commands: Mapping[str, Callable[..., Any]] | None = None,
) -> argparse.ArgumentParser:
    """A parser whose result has the chosen `command` and the options that were given.

    Args:
        commands: By name; by default, the built-in ones.
    """
    if commands is None:
        built_in = commands_with(installed=False).commands
        commands = {name: entry.item for name, entry in built_in.items()}
    parser = argparse.ArgumentParser(
        prog="mendelax", description="Bayesian causal inference in genetics."
    )
    parser.add_argument("--version", action="version", version=f"mendelax {__version__}")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in commands.items():
        summary = summary_of(command) or ""
        own = choices.add_parser(name, help=_literal(summary), description=summary, **_OPTIONAL)
        own.register("action", None, Once)
        own.register("action", "assign", Assign)
        own.set_defaults(command=command)
        groups: dict[str, Any] = {"": own}
        for option in declared_options(vars(command)["options"]):
            if option.heading not in groups:
                groups[option.heading] = own.add_argument_group(option.heading)
            name_or_flag, details = _argument(option)
            groups[option.heading].add_argument(name_or_flag, **details | dict(option.cli))
    return parser


def _argument(option: Option) -> tuple[str, dict[str, Any]]:
    """What `add_argument` takes for one option."""
    kinds = set(option.kinds) - {types.NoneType}
    name, text = option.flag or flag(option.name), _literal(option.help)
    if kinds == {bool}:
        if option.default is True:
            negative = {"dest": option.name, "action": "store_false", "help": f"do not {text}"}
            return f"--no-{name[2:]}", negative
        action = "store_true" if option.default is False else argparse.BooleanOptionalAction
        return name, {"dest": option.name, "action": action, "help": text}
    if type(default := option.default) in (str, int, float) and default != "":
        text += _literal(f" (default {default:{'g' if type(default) is float else ''}})")
    details: dict[str, Any] = {"help": text, "metavar": option.metavar}
    if option.choices:
        is_text = isinstance(option.choices[0], str)
        details |= {"choices": option.choices, "type": _choice(option) if is_text else int}
    elif kinds <= {int, float}:
        details["type"] = float if float in kinds else int
    if option.positional and not option.flag:
        if option.variadic or option.repeatable:
            return option.name, details | {"nargs": "+" if option.required else "*"}
        return option.name, details | ({} if option.required else {"nargs": "?"})
    details |= {"dest": option.name, "required": option.required}
    return name, details | ({"action": "append"} if option.repeatable else {})


def _choice(option: Option) -> Callable[[str], str]:
    """Reads one of an option's choices in any letter case."""
    spellings = {each.lower(): each for each in option.choices}
    return lambda text: spellings.get(text.lower(), text)


def _literal(text: str) -> str:
    """argparse takes a help text for a format string."""
    return text.replace("%", "%%")


class Assign(argparse.Action):
    """Collects repeated `KEY=VALUE` arguments in a dict."""

    def __call__(self, parser: Any, namespace: Any, text: Any, option: str | None = None) -> None:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            parser.error(f"{option} takes KEY=VALUE, not {text!r}")
        setattr(namespace, self.dest, getattr(namespace, self.dest, {}) | {key.strip(): value})


class Once(argparse.Action):
    """The default action. It refuses a second value, which would silently replace the first."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        if option and getattr(namespace, self.dest, value) != value:
            parser.error(f"{option} may be given only once")
        setattr(namespace, self.dest, value)
