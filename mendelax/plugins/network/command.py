"""The `network` command. Light to import, for `--help`."""

from typing import TYPE_CHECKING

from mendelax.plugins.network.options import NetworkOptions
from mendelax.runtime.command import command

if TYPE_CHECKING:
    from mendelax.plugins.network.result import NetworkResult
    from mendelax.runtime.run import Run


@command(NetworkOptions)
def network(options: NetworkOptions, run: "Run") -> "NetworkResult":
    """Infer a causal network between traits, with feedback loops and hidden confounding.

    Its settings are the priors of the model `network`, and the lengths of the chains.

    Returns:
        The direct effect of every trait on every other, with total effects, diagnostics and draws.
    """
    from mendelax.plugins.network import analysis

    for role, values in options.roles_with_values.items():
        run.inputs.add(role, values)
    data, stored = analysis.load(options, run)
    return analysis.analyse(data, stored, options, run)
