import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mendelax as mx
from mendelax.kernel.programs import compiled_count
from mendelax.kernel.stages import LOOPS, RUNS_ONCE, in_stages, numbered
from tests.targets import instruments


def test_stages_give_what_the_whole_program_gives():
    table = np.arange(3.0, dtype="float32")

    def many_steps(x):
        for step in range(35):
            x = x / 2 + step
        return x

    def program(given, seed):
        key, x = jax.random.wrap_key_data(seed, impl="philox4x32"), many_steps(given["x"] + table)
        y = jax.lax.fori_loop(0, 3, lambda _, y: jax.lax.fori_loop(0, 2, jnp.add, y), x)
        last = many_steps(y * table + jax.random.uniform(key))
        return {"first": x, "last": last, "given": given["x"], "fixed": 2.0}

    arguments = {"x": np.ones(3, "float32"), "unused": np.zeros(2)}, np.array([1, 2], "uint32")
    stages, arrays = in_stages(program, arguments), numbered(arguments)
    assert [each.function.__name__ for each in stages] == [RUNS_ONCE, LOOPS, RUNS_ONCE]
    for function, shapes in stages:
        made = jax.jit(function)({name: arrays[name] for name in shapes})
        arrays |= made
    for name, expected in jax.jit(program)(*arguments).items():
        np.testing.assert_allclose(made[name], expected, rtol=1e-6)


@pytest.mark.slow
def test_one_compilation_serves_the_default_methods_at_every_usual_size():
    mx.mr(instruments(40))
    before, one = compiled_count(), instruments(300)
    together = mx.mr(one).table
    assert compiled_count() == before
    # By name, an estimator is padded far less, and takes its rows all at once.
    for name in ("mrmix", "median"):
        alone = mx.mr(one, methods=name).table
        for column in ("estimate", "se"):
            np.testing.assert_allclose(together.filter(method=name)[column], alone[column], 1e-7)
