"""Counting a compiled program's kernel launches, and the times that the host waits for it."""

import re
import traceback
import zlib
from collections import Counter
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple
from unittest.mock import patch

import jax

_LAUNCHES = "fusion|custom-call|copy|copy-start|sort|fft|cholesky|triangular-solve"


class Counts(NamedTuple):
    launches: float
    waits: float


class Passes:
    """How many passes each loop of unknown length makes, measured by running it."""

    def __init__(self):
        self._entries, self._passes = Counter(), Counter()

    def of(self, instruction):
        """The mean for a compiled loop. One inside JAX itself is taken to make one pass."""
        name = re.search(r'(loop_\w+)\)*/while"', instruction)
        return self._passes[name[1]] / max(self._entries[name[1]], 1) if name else 1

    @contextmanager
    def watching(self, count):
        """While tracing, name each loop after its callers, and `count` its passes or not."""
        while_loop, fori_loop = jax.lax.while_loop, jax.lax.fori_loop

        def watched(loop, body):
            name = f"loop_{zlib.crc32(str(_callers()).encode())}"

            def tally(counter):
                if count:
                    jax.debug.callback(lambda: counter.update([name]))

            tally(self._entries)
            with jax.named_scope(name):
                return loop(lambda *state: tally(self._passes) or body(*state))

        def new_while(test, body, start):
            return watched(lambda body: while_loop(test, body, start), body)

        def new_fori(low, high, body, start, **options):
            if isinstance(low, int) and isinstance(high, int):
                return fori_loop(low, high, body, start, **options)
            return watched(lambda body: fori_loop(low, high, body, start, **options), body)

        # Otherwise a jitted function would keep the counters of an earlier trace, or their lack.
        jax.clear_caches()
        with patch.multiple(jax.lax, while_loop=new_while, fori_loop=new_fori):
            yield


def _callers():
    """Our lines on the stack since tracing began, since one helper makes loops of all lengths."""
    frames = [each for each, _ in traceback.walk_stack(None)]
    traced = takewhile(lambda each: each.f_code.co_name != "many_lanes", frames)
    return [
        (each.f_code.co_name, each.f_lineno)
        for each in traced
        if each.f_globals.get("__name__", "").startswith("mendelax.")
    ]


def counts_of(text, passes):
    """The launches and waits of one call.

    Args:
        text: The compiled program.
        passes: From the line of a loop of unknown length, how many passes it makes.
    """
    found = list(re.finditer(r"^(ENTRY )?%([\w.\-]+) \(.*?\{\n(.*?)^\}", text, re.M | re.S))
    bodies = {each[2]: each[3].splitlines() for each in found}

    def of_body(name):
        parts = [of_line(line) for line in bodies[name]]
        return Counts(*map(sum, zip(*parts, strict=True)))

    def called(line, role):
        return of_body(re.search(role + r"=%([\w.\-]+)", line)[1])

    def of_line(line):
        kind = re.search(rf" ({_LAUNCHES}|while|conditional|call)\(", line)
        match kind and kind[1]:
            case None:
                return Counts(0, 0)
            case "while":
                body = called(line, "body")
                if known := re.search(r'known_trip_count":\{"n":"(\d+)', line):
                    return Counts(*(int(known[1]) * each for each in body))
                # The host reads the condition before each pass, and once more to stop.
                count, test = passes(line), called(line, "condition")
                return Counts(
                    count * body.launches + (count + 1) * test.launches,
                    count * body.waits + (count + 1) * (test.waits + 1),
                )
            case "conditional":
                branches = re.search(r"branch_computations=\{[^}]*|true_computation=\S+ \S+", line)
                dearest = max(map(of_body, re.findall(r"%([\w.\-]+)", branches[0])))
                return Counts(dearest.launches, dearest.waits + 1)
            case "call":
                return called(line, "to_apply")
        return Counts(1, 0)

    return of_body(next(each[2] for each in found if each[1]))
