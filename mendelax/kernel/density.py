"""A model and a data set, as the log density that samplers see."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, PyTree

from mendelax.errors import InputError
from mendelax.kernel import labels
from mendelax.kernel.data import Columns, Data, Row
from mendelax.kernel.devices import power_of_two_below, tracing_for_gpu
from mendelax.kernel.model import Model, Parameters, defines
from mendelax.kernel.rows import map_over_blocks, sum_over_blocks
from mendelax.kernel.space import Position, Space

# Rows are taken a few at a time, so that each step of the loop has about this much work.
_NUMBERS_PER_STEP = 2048
_MOST_ROWS_PER_STEP = 8
_ROWS_PER_GPU_STEP = 128
# A joint likelihood takes a few draws at a time. On a GPU each step costs several launches.
_DRAWS_PER_STEP, _DRAWS_PER_GPU_STEP = 16, 256


class Density:
    """The unnormalised log posterior over one unconstrained vector. It is all that a sampler sees.

    Args:
        model: It must define `log_likelihood` or `joint_log_likelihood`.
        data: One padded data set, before `Model.prepare`.

    Attributes:
        space: Maps positions to parameters and back.
        dimension: The length of a position.
        factorises: The likelihood is a product over the rows.
    """

    def __init__(self, model: Model, data: Data) -> None:
        self.model = model
        self.data = model.prepare(data)
        self.space = Space(model.parameters(self.data), self.data)
        self.dimension = self.space.dimension
        self.factorises = defines(model, "log_likelihood")
        if not self.factorises and not defines(model, "joint_log_likelihood"):
            raise InputError(
                f"{type(model).__name__} must define log_likelihood or joint_log_likelihood."
            )

    def parameters(self, position: Position) -> Parameters:
        """The values by name, on their own scale, that a position stands for."""
        return self.space.constrain(position).parameters

    def draw_reference(self, key: Array) -> Position:
        """One position from the distribution at which tempering starts."""
        return self.space.draw(key)

    def log_prob(self, position: Position) -> Float[Array, ""]:
        """The log density at one position. It can be differentiated."""
        point = self.space.constrain(position)
        return point.log_prior + self.log_likelihood(point.parameters)

    def log_likelihood(self, p: Parameters) -> Float[Array, ""]:
        """The log likelihood of all the real rows."""
        if self.factorises:
            return self.data.sum(self.pointwise(p))
        return self.model.joint_log_likelihood(p, self.data)

    def log_probs(
        self, positions: Float[Array, "draw dimension"]
    ) -> tuple[Float[Array, " draw"], Float[Array, " draw"]]:
        """Evaluate many positions, without gradients. It is quicker than mapping `log_prob`.

        Args:
            positions: One for each draw.

        Returns:
            The log density at each, and the log density of `draw_reference`'s distribution.
        """
        points = jax.vmap(self.space.constrain)(positions)
        if self.factorises:
            likelihood = self._sum_over_rows(points.parameters, len(positions))
        else:
            draws = _DRAWS_PER_GPU_STEP if tracing_for_gpu.get() else _DRAWS_PER_STEP
            likelihood = lax.map(self.log_likelihood, points.parameters, batch_size=draws)
        impossible = points.log_prior == -jnp.inf
        return jnp.where(impossible, -jnp.inf, points.log_prior + likelihood), points.log_reference

    def pointwise(self, p: Parameters) -> Float[Array, " row"]:
        """The log likelihood of each row, padding included."""
        return self.each_row(self._row_log_likelihood, p)

    def each_row(self, function: Callable[..., PyTree], p: Parameters, *extra: Array) -> PyTree:
        """Map a function over the rows, padding included.

        Args:
            function: Takes `(p, row, *extra)`, and sees only its row's value of a `PerRow`
                parameter.
            p: The parameters.
            *extra: Further arrays with a value per row.

        Returns:
            Its results, with the rows on their first axis.
        """
        shared = self.model.for_rows(p, self.data)

        def one_row(own: Parameters, columns: Row, *extra: Array) -> PyTree:
            return function(shared | own, Columns(columns | self.data.constants), *extra)

        return jax.vmap(one_row)(self._per_row(p), self.data.columns, *extra)

    def simulate(self, key: Array, p: Parameters) -> dict[str, Array]:
        """Draw the observed columns."""
        if defines(self.model, "simulate_jointly"):
            return self.model.simulate_jointly(key, p, self.data)
        if not defines(self.model, "simulate"):
            raise InputError(f"{type(self.model).__name__} must define simulate to draw data.")
        keys = jax.random.split(key, self.data.size)
        return self.each_row(lambda p, row, key: labels.simulate(self.model, key, p, row), p, keys)

    def describe_rows(self, p: Parameters) -> dict[str, Array]:
        """The model's results for each row, given these parameters."""
        if defines(self.model, "describe_jointly"):
            return self.model.describe_jointly(p, self.data)
        return self.each_row(lambda p, row: labels.describe_row(self.model, p, row), p)

    def summarise_rows(
        self, positions: Float[Array, "draw dimension"], summarise: Callable[[PyTree], PyTree]
    ) -> dict[str, Array]:
        """The model's results for each row, summarised over some draws.

        Args:
            positions: One for each draw.
            summarise: Reduces the first axis of those results, which runs over the draws.
        """
        many = jax.vmap(self.parameters)(positions)
        if defines(self.model, "describe_jointly"):
            draws = _DRAWS_PER_GPU_STEP if tracing_for_gpu.get() else None
            return summarise(lax.map(self.describe_rows, many, batch_size=draws))
        rows, of_row = self._by_row(self.model.describe_row, many)
        of_block = jax.vmap(lambda row: summarise(of_row(row)))
        return map_over_blocks(of_block, rows, self.data.count, self._block(len(positions)))

    def _row_log_likelihood(self, p: Parameters, row: Row) -> Array:
        return labels.log_likelihood(self.model, p, row)

    def _per_row(self, p: Parameters) -> Parameters:
        return {name: p[name] for name, slot in self.space.slots.items() if slot.per_row}

    def _sum_over_rows(self, many: Parameters, draws: int) -> Array:
        """Loop over the rows, with the draws as the vector axis.

        The working set then stays in a CPU's cache, whatever the number of rows.
        """
        rows, of_row = self._by_row(self._row_log_likelihood, many)

        def of_block(block: tuple[PyTree, Array]) -> Array:
            rows, real = block
            terms = jnp.where(real[:, None], jax.vmap(of_row)(rows), 0)
            # A CPU adds whole blocks faster, and a GPU would have to hold one for every lane.
            return terms.sum(axis=0, keepdims=True) if tracing_for_gpu.get() else terms

        totals = sum_over_blocks(
            of_block, (rows, self.data.mask), self.data.count, self._block(draws)
        )
        return totals.sum(axis=0)

    def _by_row(
        self, function: Callable[[Parameters, Row], PyTree], many: Parameters
    ) -> tuple[PyTree, Callable[[PyTree], PyTree]]:
        """Arrays with the rows first, and `function` of one such row at each of many draws."""
        rows = jax.tree.map(lambda x: x.swapaxes(0, 1), self._per_row(many)), self.data.columns
        shared = jax.vmap(lambda p: self.model.for_rows(p, self.data))(many)

        def of_row(row: tuple[Parameters, Row]) -> PyTree:
            own, columns = row
            return jax.vmap(function, (0, None))(
                shared | own, Columns(columns | self.data.constants)
            )

        return rows, of_row

    def _block(self, draws: int) -> int:
        on_cpu = min(_NUMBERS_PER_STEP // draws, _MOST_ROWS_PER_STEP)
        wanted = _ROWS_PER_GPU_STEP if tracing_for_gpu.get() else power_of_two_below(on_cpu)
        return math.gcd(wanted, self.data.size)
