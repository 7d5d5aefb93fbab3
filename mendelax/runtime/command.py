"""A command: an options class, and a function from those options to a result.

This module is light to import, because `--help` needs it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from mendelax.options import python_function
from mendelax.runtime.options import RunOptions

if TYPE_CHECKING:
    from mendelax.runtime.run import Run

P = ParamSpec("P")
ChosenRun = TypeVar("ChosenRun", bound=RunOptions)
Returned = TypeVar("Returned")


def command(
    options: Callable[P, ChosenRun],
) -> Callable[[Callable[[ChosenRun, "Run"], Returned]], Callable[P, Returned]]:
    """Make a command of a function `(options, run)` that returns a `Result`.

    The command checks the options, starts the run, and saves the result if there is an `out`.
    The function's name is the command's, and its docstring's first line is the summary in `--help`.

    Args:
        options: A subclass of `RunOptions`.

    Returns:
        A decorator. What it returns is the Python function that users call, with an argument for
        each option, and is what the hook `mendelax_commands` registers.
    """

    def decorate(analyse: Callable[[ChosenRun, "Run"], Returned]) -> Callable[P, Returned]:
        def carry_out(chosen: ChosenRun) -> Returned:
            from mendelax.runtime.run import Run

            with Run(analyse.__name__, chosen) as run:
                return run.finish(analyse(chosen, run))

        return python_function(options, carry_out, like=analyse)

    return decorate
