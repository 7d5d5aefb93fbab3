"""Replicates that stay on their device. A CPU stands in, as if NumPy could not read its memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from polars.testing import assert_frame_equal

import mendelax as mx
from mendelax.kernel import chunks, held, replicates
from mendelax.kernel.engine import Engine
from mendelax.plugins.methods import MRDesign
from mendelax.plugins.methods.designs.horse import Few, Strong
from mendelax.plugins.simulate import plan
from mendelax.runtime.catalogue import registry_with
from tests.kernel.test_engine import Mean
from tests.plugins.simulate.test_study import ONE_CELL

MR_DESIGNS = [k for k, v in registry_with().designs.items() if issubclass(v.item, MRDesign)]


@pytest.fixture
def fetches(monkeypatch):
    """Run a study as usual and as on a GPU, which must agree. Gives the table and the fetches."""

    def both(design, **options):
        usual = mx.simulate(design, per_replicate=True, **options).replicates
        fetched, fetch = [], held.HeldColumn.__array__

        def counted(column, *given, **named):
            fetched.append(column.shape)
            return fetch(column, *given, **named)

        with monkeypatch.context() as patch:
            patch.setattr(held, "is_in_host_memory", lambda _: False)
            patch.setattr(held.HeldColumn, "__array__", counted)
            found = mx.simulate(design, per_replicate=True, **options).replicates
        assert_frame_equal(found, usual, check_exact=True)
        return found, len(fetched)

    return both


class Patchy(MRDesign):
    """Up to six variants, of which some are invalid and a share `gaps` have no outcome."""

    gaps: float = 0.0

    def generate(self, key):
        keep, valid, gap, noise = jax.random.uniform(key, (4, 6))
        # A slot that is not kept may hold anything.
        by = jnp.where((gap < self.gaps) | (keep < 0.5), jnp.nan, noise)
        columns = {"bx": 1 + gap, "sx": 0.01 + 0 * gap, "by": by, "sy": 1 + noise}
        return mx.Replicate(columns | {"valid": valid < 0.7}, {"theta": 0.0}, keep=keep >= 0.5)


def test_methods_get_their_columns_from_the_device(fetches, monkeypatch):
    given, real = [], chunks.program_for

    def watched(task, chunk, *rest):
        given.extend(isinstance(each, jax.Array) for each in chunk["columns"].values())
        return real(task, chunk, *rest)

    monkeypatch.setattr(chunks, "program_for", watched)
    table, fetched = fetches(Patchy, methods="ivw,oracle", replicates=100)
    assert fetched == 0
    assert given == [False] * 8 + [True] * 8
    assert table["status"].str.contains("too few variants").any()
    assert table["n_variants"].n_unique() > 4


def test_gaps_in_held_data_reach_the_status(fetches):
    table, _ = fetches(Patchy(gaps=0.1), methods="ivw,oracle", replicates=100)
    assert 20 < table["status"].str.contains("missing or infinite").sum() < 80


def test_outside_code_that_reads_the_data_gets_numpy_arrays(fetches):
    class Reader(Patchy):
        def data_for(self, name, method, sets):
            assert all(type(each) is np.ndarray for each in sets.columns.values())
            return super().data_for(name, method, sets)

    class Outside(Mean):
        mr = mx.MRMethod(title="Mean", assumption="none")
        columns = ("by",)

        def specialise(self, sets):
            assert type(sets.columns["by"]) is np.ndarray
            return self

        def estimate(self, data, key):
            return mx.Estimate(data.mean(data["by"]), data.count**-0.5)

    for design, method in ((Reader, "ivw"), (Patchy, Outside)):
        table, fetched = fetches(design, methods=method, replicates=40)
        assert fetched == 4
        assert (table["status"] == "ok").any()


@pytest.mark.slow
def test_retries_in_float32_use_the_held_data(fetches, monkeypatch):
    tries, real = set(), chunks.program_for
    monkeypatch.setattr(chunks, "program_for", lambda *a: tries.add(repr(a[0])) or real(*a))
    settings = ONE_CELL | {"importance.draws": 512}
    _, fetched = fetches("horse-weak", methods="horse", replicates=30, settings=settings)
    assert fetched == 0
    assert sum("Importance" in each for each in tries) > 1


@pytest.mark.slow
@pytest.mark.parametrize("name", MR_DESIGNS)
def test_only_two_built_in_mr_designs_fetch_their_data(fetches, name):
    settings = {key: values[0] for key, values in registry_with().design(name).grid.items()}
    table, fetched = fetches(name, methods="ivw", replicates=40, settings=settings)
    assert bool(fetched) == (name in ("cis-region", "mediation"))
    assert not table["status"].str.starts_with("not run").any()


def test_held_rows_are_those_that_numpy_would_hold(monkeypatch):
    expected = replicates.generate(Few(), range(250, 270), Engine()).sets
    monkeypatch.setattr(held, "is_in_host_memory", lambda _: False)
    found = replicates.generate_on_device(Few(), range(250, 270), Engine()).sets
    assert isinstance(found.columns["bx"], held.HeldColumn)
    lanes = np.array([19, 3, 7])
    for name, values in expected.take(lanes).columns.items():
        np.testing.assert_array_equal(found.take(lanes).columns[name], values, strict=True)
    one, same = (each.padded_one(6, 32, "float32") for each in (found, expected))
    np.testing.assert_array_equal(one["bx"], same["bx"], strict=True)


@pytest.mark.parametrize(("total", "size"), [(12_000, 1024), (300_000, 4096), (10**8, 16_384)])
def test_chunks_grow_with_the_study_while_many_are_left(total, size):
    assert replicates.chunk_size(Strong(), total) == size


def test_a_cpu_takes_a_large_chunk_in_the_usual_batches(monkeypatch):
    def run():
        return mx.simulate(Patchy, methods="ivw", replicates=100, per_replicate=True)

    monkeypatch.setattr(replicates, "_MOST_PER_BATCH", 40)
    usual, batches, real = run(), [], plan.generate_on_device
    monkeypatch.setattr(replicates, "_AMPLE_CHUNKS", 1)
    monkeypatch.setattr(plan, "generate_on_device", lambda *a: batches.append(a[1]) or real(*a))
    grown = run()
    assert [len(each.replicates) for each in grown.plan.chunks()] == [80, 20]
    assert batches[1:] == [range(40), range(40, 80), range(80, 100)]
    assert_frame_equal(grown.replicates, usual.replicates, check_exact=True)
