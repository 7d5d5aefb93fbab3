"""How the engine would use a GPU. The device is pretended, and its programs run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.gpu.pretend import CARD, pretending
from mendelax.kernel import engine
from mendelax.kernel.devices import lanes_per_chunk, memory_budget, tracing_for_gpu
from mendelax.kernel.programs import Program, program_for
from mendelax.kernel.rows import map_over_blocks, sum_over_blocks
from mendelax.plugins.methods.cml.path import _largest
from mendelax.samplers.convergence import check_chains
from tests.kernel.test_engine import batch, run

SAMPLES = list(np.random.default_rng(0).normal(size=(21, 5)))


@pytest.mark.parametrize("lanes", [1, 2, 3, 513, 2048, 2049])
def test_a_width_wastes_less_than_half_its_lanes(lanes):
    assert lanes <= lanes_per_chunk(CARD, 100, lanes) < 2 * lanes


def test_the_width_follows_the_compilers_figure_for_memory():
    widths = []

    def needing_a_fifth_a_lane(task, chunk, keys):
        def call(chunk, keys):
            widths.append(len(keys))
            return program_for(task, chunk, keys, jax.devices("cpu")[0])(chunk, keys)

        return Program(call, len(keys) * memory_budget(CARD) // 5)

    with pretending(needing_a_fifth_a_lane):
        results = run(batch(SAMPLES))
    assert widths == [4] * 6
    np.testing.assert_allclose(results.summary["theta"]["estimate"], np.mean(SAMPLES, axis=1))


@pytest.mark.parametrize(
    ("device", "copies", "on_gpu"), [("auto", 1, False), ("auto", 20, True), ("gpu", 1, True)]
)
def test_auto_keeps_only_small_jobs_on_the_cpu(monkeypatch, device, copies, on_gpu):
    class Chosen(BaseException):
        pass

    def stop(self, task, sets, lanes, device):
        raise Chosen(device is CARD)

    cpu = jax.devices("cpu")
    monkeypatch.setattr(engine, "choose_devices", lambda name: cpu if name == "cpu" else [CARD])
    monkeypatch.setattr(engine.Engine, "_buckets", stop)
    with pytest.raises(Chosen, match=str(on_gpu)):
        run(batch(SAMPLES * copies), device=device)


@pytest.mark.parametrize("for_gpu", [False, True])
def test_blocks_cover_every_real_row_and_only_a_cpu_stops_early(for_gpu):
    def both(values, count):
        real = jnp.arange(16) < count
        total = sum_over_blocks(jnp.sum, real * values, count, 4)
        return total, map_over_blocks(jnp.negative, values, count, 4)

    values, token = np.arange(1, 17, dtype="float32"), tracing_for_gpu.set(for_gpu)
    try:
        total, negated = jax.jit(both)(values, 9)
    finally:
        tracing_for_gpu.reset(token)
    assert total == 45
    assert np.array_equal(negated, -values * (for_gpu | (values <= 12)))


def test_chains_get_the_same_checks_on_a_device_as_on_the_host():
    noise = np.random.default_rng(0).normal(size=(4, 101, 2))
    lanes = np.array([noise, noise.cumsum(axis=1), noise.round(), 0 * noise, np.nan * noise])
    quantities = {"v": {"draws": lanes, "counts": np.ones((5, 2), bool)}}
    quantities["whole"] = {"draws": (noise[None, ..., 0] * np.arange(5)[:, None, None]).astype(int)}
    with jax.enable_x64(True):
        traced = jax.tree.map(np.asarray, jax.jit(check_chains)(quantities))
    for found, expected in zip(
        *map(jax.tree.leaves, (traced, check_chains(quantities))), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.parametrize("count", [0, 1, 4, 6])
def test_a_gpu_sorts_out_the_variants_that_cml_takes_as_invalid(count):
    scores, mask = np.array([3.0, 9.0, 0.0, 3.0, 7.0, 1.0, 99.0, 99.0]), np.arange(8) < 6
    token = tracing_for_gpu.set(True)
    try:
        with jax.enable_x64(True):
            marked, _ = _largest(jnp.asarray(scores), mask, count, jnp.int64(0))
    finally:
        tracing_for_gpu.reset(token)
    assert set(np.flatnonzero(marked)) == set([1, 4, 0, 3, 5, 2][:count])
