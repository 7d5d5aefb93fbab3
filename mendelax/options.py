"""Options declared once, for the command line, Python, validation, help and the record.

This module is light to import, because `--help` needs it.
"""

import dataclasses
import inspect
import math
import os
import sys
import textwrap
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import (
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeVar,
    dataclass_transform,
)

from mendelax.errors import InputError

Part = TypeVar("Part", bound="Options")
P = ParamSpec("P")
Returned = TypeVar("Returned")
Role = Literal["setting", "input", "circumstance"]


class Frame(Protocol):
    """A Polars or pandas frame."""

    @property
    def columns(self) -> Any: ...


FilePath = str | os.PathLike[str]
TableSource = FilePath | Frame | Mapping[str, Any]


class Option(NamedTuple):
    """One field of an options class. `option` describes what is not described here.

    Attributes:
        name: Its name in Python.
        annotation: Its type, as written.
        heading: The part of the help that lists it.
        positional: Python takes it by position too.
        kinds: The types that one value may have.
        repeatable: It also takes a list of such values.
    """

    name: str
    annotation: Any
    default: Any
    heading: str
    positional: bool
    kinds: tuple[Any, ...]
    repeatable: bool
    help: str
    metavar: str | None = None
    flag: str | None = None
    between: tuple[float, float] | None = None
    role: Role = "setting"
    cli: Mapping[str, Any] = {}
    variadic: bool = False

    @property
    def required(self) -> bool:
        return self.default is dataclasses.MISSING

    @property
    def choices(self) -> tuple[Any, ...]:
        """The values of its `Literal` types, if it takes no others."""
        kinds = [kind for kind in self.kinds if kind is not types.NoneType]
        if any(typing.get_origin(kind) is not Literal for kind in kinds):
            return ()
        return tuple(value for kind in kinds for value in typing.get_args(kind))

    @property
    def label(self) -> str:
        """What messages call it."""
        return self.flag or (self.name if self.positional else flag(self.name))


def option(
    help: str,
    *,
    default: Any = dataclasses.MISSING,
    metavar: str | None = None,
    flag: str | None = None,
    between: tuple[float, float] | None = None,
    role: Role = "setting",
    cli: Mapping[str, Any] | None = None,
) -> Any:
    """Declare a field of an `Options` class, which is `--its-name` on the command line.

    The field's type decides how the command line reads it. A `bool` is a switch, a `Literal` lists
    the choices, and an option whose type includes a `Sequence` may be repeated.

    Args:
        help: What it does, for `--help` and for `help()`.
        default: Without one, the option is required.
        metavar: What stands for its value in `--help`.
        flag: Its name on the command line, if that differs.
        between: The least and the greatest number that it takes.
        role: A "setting" is recorded in `run.json`. An "input" is a file or a frame, whose
            checksum is recorded. A "circumstance", such as the device, leaves results as they are.
        cli: Keywords for `argparse.ArgumentParser.add_argument`, where the type is not enough.

    Returns:
        A dataclass field.
    """
    said = {"help": help, "metavar": metavar, "flag": flag, "between": between, "role": role}
    return dataclasses.field(default=default, metadata=said | {"cli": cli or {}})


def argument(
    help: str,
    *,
    default: Any = dataclasses.MISSING,
    variadic: bool = False,
    kw_only: Literal[False] = False,
    **details: Any,
) -> Any:
    """Declare a field that is given by position.

    Args:
        help: As for `option`.
        default: As for `option`.
        variadic: It takes any number of values, and holds them as a list.
        kw_only: Tells type checkers that it is positional.
        **details: The other arguments of `option`. With a `flag`, it is positional in Python only.

    Returns:
        A dataclass field.
    """
    said = {**option(help, **details).metadata, "variadic": variadic}
    return dataclasses.field(default=default, kw_only=kw_only, metadata=said)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(option, argument))
class Options:
    """The base of options classes. A subclass is a frozen dataclass of `option` fields.

    Each value is checked against its field's type and range. To check values against each other,
    define `__check__`; those of all the base classes run too.

    Attributes:
        heading: The title under which `--help` lists the options that a class itself declares.
    """

    heading: ClassVar[str]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True, eq=False)

    def __post_init__(self) -> None:
        for each in declared_options(type(self)):
            value = getattr(self, each.name)
            for one in listed_values(value) if each.repeatable else [value]:
                _check(each, one)
        for base in reversed(type(self).__mro__):
            if "__check__" in vars(base):
                vars(base)["__check__"](self)

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults, by name."""
        values = ((each, getattr(self, each.name)) for each in declared_options(type(self)))
        return {each.name: value for each, value in values if not _is_default(value, each.default)}

    def part(self, kind: type[Part]) -> Part:
        """Those of these options that another class also has, as an instance of that class."""
        names = {each.name for each in declared_options(kind)}
        return kind(**{name: value for name, value in self.changed().items() if name in names})


_declared: dict[type, tuple[Option, ...]] = {}


def declared_options(kind: type[Options]) -> tuple[Option, ...]:
    """The fields of an options class: the positional ones, then its own, then its bases'."""
    if kind not in _declared:
        fields = {each.name: each for each in dataclasses.fields(kind)}  # type: ignore[arg-type]
        places = {name: place for place, name in enumerate(fields)}
        found = [
            _described(fields.pop(name), base)
            for base in kind.__mro__
            if issubclass(base, Options)
            for name in base.__annotations__
            if name in fields
        ]
        found.sort(key=lambda each: places[each.name] if each.positional else len(places))
        _declared[kind] = tuple(found)
    return _declared[kind]


def flag(name: str) -> str:
    """The usual name on the command line of the option that Python calls `name`."""
    return "--" + name.replace("_", "-")


def listed_values(value: Any) -> list[Any]:
    """One value, or a list or tuple of values, as a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _described(field: dataclasses.Field, owner: type) -> Option:
    annotation: Any = field.type
    if isinstance(annotation, str):
        # As under `from __future__ import annotations`. Names kept for type checkers are absent.
        try:
            annotation = eval(annotation, vars(sys.modules[owner.__module__]))
        except NameError:
            annotation = typing.ForwardRef(annotation)
    members = list(_members(annotation))
    lists = [each for each in members if typing.get_origin(each) in (Sequence, list)]
    kinds = [each for each in members if each not in lists]
    kinds += [kind for each in lists for kind in _members(typing.get_args(each)[0])]
    return Option(
        field.name,
        annotation,
        field.default,
        heading=vars(owner).get("heading", ""),
        positional=not field.kw_only,
        kinds=tuple(dict.fromkeys(kinds)),
        repeatable=bool(lists),
        **{"help": "", **field.metadata},
    )


def _members(annotation: Any) -> Iterator[Any]:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        yield from typing.get_args(annotation)
    else:
        yield annotation


def _check(option: Option, value: Any) -> None:
    # Empty text stands for "nothing to say of this file" in a list with a value for each.
    if value is option.default or (option.repeatable and isinstance(value, str) and not value):
        return
    if value is None and types.NoneType in option.kinds:
        return
    kinds = set(option.kinds) - {types.NoneType}
    low, high = option.between or (-math.inf, math.inf)
    if option.choices:
        fits, wanted = value in option.choices, f"choose from {', '.join(map(str, option.choices))}"
    elif kinds == {bool}:
        fits, wanted = value in (True, False), "give True or False"
    elif kinds <= {int, float}:
        fits = isinstance(value, Real if float in kinds else Integral) and low <= value <= high  # type: ignore[operator]
        wanted = f"give a {'whole ' * (float not in kinds)}number{_span(low, high)}"
    else:
        # Files, frames and methods are checked by whatever takes them, which can say more.
        return
    if not fits:
        raise InputError(f"{option.label} is {value!r}; {wanted}.", "bad-option")


def _span(low: float, high: float) -> str:
    ends = [f"{end:,}" if isinstance(end, int) else f"{round(end, 3):g}" for end in (low, high)]
    if high < math.inf:
        return f" between {ends[0]} and {ends[1]}"
    return f" from {ends[0]} up" if low > -math.inf else ""


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, list | tuple | dict) and not value:
        return True
    return value is default or (isinstance(value, str | Real) and value == default)


def python_function(
    options: Callable[P, Part],
    body: Callable[[Part], Returned],
    like: Callable[..., Any],
    name: str = "",
) -> Callable[P, Returned]:
    """A function whose arguments are the fields of an options class.

    Args:
        options: The class. The function keeps it as its attribute `options`.
        body: Called with an instance of the class.
        like: Gives the function its docstring and return type.
        name: The function's name, if not that of `like`.
    """
    name = name or like.__name__
    declared = declared_options(options)  # type: ignore[arg-type]
    names = {each.name for each in declared}
    variadic = next((each.name for each in declared if each.variadic), None)

    def function(*arguments: Any, **keywords: Any) -> Returned:
        if unknown := keywords.keys() - names:
            raise InputError(
                f"{name} has no option {min(unknown)!r}; help() of it lists them all.",
                "bad-option",
            )
        if variadic and arguments:
            arguments = (list(arguments),)
        return body(options(*arguments, **keywords))

    parameters = sorted(map(_parameter, declared), key=lambda each: each.kind)
    returns = inspect.signature(like).return_annotation
    function.__name__ = function.__qualname__ = name
    function.__module__ = like.__module__
    function.__doc__ = _docstring(like, declared)
    vars(function).update(
        options=options, __signature__=inspect.Signature(parameters, return_annotation=returns)
    )
    return function


def _parameter(option: Option) -> inspect.Parameter:
    kinds = inspect.Parameter
    if option.variadic:
        return inspect.Parameter(option.name, kinds.VAR_POSITIONAL, annotation=option.annotation)
    return inspect.Parameter(
        option.name,
        kinds.POSITIONAL_OR_KEYWORD if option.positional else kinds.KEYWORD_ONLY,
        default=kinds.empty if option.required else option.default,
        annotation=option.annotation,
    )


def _docstring(function: Callable[..., Any], options: Sequence[Option]) -> str:
    """The function's own docstring, with the options' help as its section of arguments."""
    own, heading, returns = (inspect.getdoc(function) or "").partition("Returns:")
    entries = (
        textwrap.fill(
            f"{each.name}: {each.help[:1].upper()}{each.help[1:]}.",
            width=96,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for each in options
    )
    return "\n".join([own.rstrip(), "", "Args:", *entries, "", heading + returns]).strip()
