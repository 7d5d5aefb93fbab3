"""What a run notices, as data. The terminal, the tables and the report all show the same."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

log = logging.getLogger("mendelax")

OK = "ok"
Severity = Literal["stop", "doubt", "note"]
# Several checks can find these, each in its own words. One doubt of every fit says it all.
_SAID_ONCE = ("ld-squared",)


@dataclass(frozen=True)
class Finding:
    """One thing that a reader, a harmoniser, a sampler or a method noticed.

    Attributes:
        code: A stable name, such as `weak-instruments`. Code branches on this, never on `message`.
        severity: A "stop" cost a result, a "doubt" is in the status of the rows that it concerns,
            and a "note" is worth knowing.
        message: One sentence, with the remedy if there is one.
        concerns: The file, pair, method or row that it is about, for people to read.
        traits: A doubt about the inputs applies to the fits that use all of these traits, and so
            to every fit if none is named.
        routine: It only records what was done, such as how a file was read.
    """

    code: str
    severity: Severity
    message: str
    concerns: str = ""
    traits: tuple[str, ...] = ()
    routine: bool = False

    def __post_init__(self) -> None:
        # A file's name may hold bytes that are not UTF-8, which no table or page could store.
        for name in ("message", "concerns"):
            text = getattr(self, name).encode(errors="backslashreplace").decode()
            object.__setattr__(self, name, text)

    def applies_to(self, traits: Collection[str]) -> bool:
        """Whether it concerns a fit of these traits."""
        return all(trait in traits for trait in self.traits)

    def __str__(self) -> str:
        if not self.concerns or self.concerns in self.message:
            return self.message
        return f"{self.concerns}: {self.message}"


def doubt(code: str, message: str, concerns: str = "", traits: Collection[str] = ()) -> Finding:
    """A reason not to publish the fits of `traits`, or any fit, as they stand."""
    return Finding(code, "doubt", message, concerns, tuple(traits))


def note(code: str, message: str, concerns: str = "") -> Finding:
    """Something that the user should know, but that leaves the results sound."""
    return Finding(code, "note", message, concerns)


def routine(code: str, message: str, concerns: str = "") -> Finding:
    """A note that only records what was done. Reports list these apart from the warnings."""
    return Finding(code, "note", message, concerns, routine=True)


def split_code(flag: str) -> tuple[str, str]:
    """The code and the message of a method's flag, which is written `[code] message`.

    A flag with no code, as a user's plugin may give, gets one made of its first words.
    """
    if found := re.fullmatch(r"\[([a-z0-9-]+)\] (.+)", flag, re.DOTALL):
        return found[1], found[2]
    return "-".join(re.findall("[a-z]+", flag.lower())[:4]) or "flagged", flag


def with_doubt(status: str, message: str) -> str:
    """A status that also has this message."""
    message = message.removesuffix(".")
    if status == OK:
        return message
    return status if message in status else f"{status}; {message}"


class Findings:
    """The findings of one run, each kept once and logged as it comes.

    Args:
        quiet: Keep them, and log nothing.
    """

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        # The value says whether a doubt has yet to be put in the status of the rows it concerns.
        self._found: dict[Finding, bool] = {}

    def add(self, *findings: Finding | None) -> None:
        """Add findings about the inputs or the run. Any None is passed over."""
        self._add(findings, about_inputs=True)

    def add_flagged(self, *findings: Finding) -> None:
        """Add doubts that are already in the status of their own rows, and concern no others."""
        self._add(findings, about_inputs=False)

    @property
    def input_doubts(self) -> list[Finding]:
        """The doubts that must reach the status of every fit that they apply to."""
        return [
            each for each, general in self._found.items() if general and each.severity == "doubt"
        ]

    def is_covered(self, finding: Finding) -> bool:
        """Whether a doubt of every fit has said this in other words. If so, it is never added."""
        return finding.code in _SAID_ONCE and any(
            each.code == finding.code and not each.traits for each in self.input_doubts
        )

    def __iter__(self) -> Iterator[Finding]:
        return iter(list(self._found))

    def _add(self, findings: Collection[Finding | None], about_inputs: bool) -> None:
        for finding in findings:
            if finding is not None and finding not in self._found and not self.is_covered(finding):
                self._found[finding] = about_inputs
                if not self.quiet:
                    log.log(logging.INFO if finding.routine else logging.WARNING, str(finding))
