"""What a panel's LD says about variants: clumps, proxies and signed correlations."""

from functools import partial

import numpy as np
import polars as pl

from mendelax.io.fates import ALIVE
from mendelax.io.genotypes import MISSING
from mendelax.io.gwas.matching import IDENTITY
from mendelax.io.harmonise import is_palindrome
from mendelax.io.ld_matrix import check_size
from mendelax.io.panel import Panel, identified

COMMONEST_PALINDROME = 0.3


def clump(
    variants: pl.DataFrame, bases: float, panel: Panel | None = None, r2: float = 0.0
) -> pl.DataFrame:
    """PLINK's rule: each variant still free claims the free ones that are linked to it.

    Args:
        variants: `analysis`, `chromosome` and `position`, and with a panel `place`, strongest
            first. Only those of one analysis compete.
        bases: Only variants less than this far apart are linked.
        panel: Without one, all such variants are linked.
        r2: With one, those whose r² exceeds this.

    Returns:
        For each row, the `index` row that claimed it, or its own, and their `r2`.
    """
    index, strength = np.arange(len(variants)), np.full(len(variants), np.nan)
    ordered = variants.with_row_index("rank").sort("position", "rank")
    # A variant with no other nearby is left to itself, and in a list of instruments most are.
    position, group = pl.col("position"), ["analysis", "chromosome"]
    ordered = ordered.sort(group, maintain_order=True)
    alike = pl.all_horizontal(pl.col(group).eq_missing(pl.col(group).shift()))
    follows = (alike & (position.diff() < bases)).fill_null(False)
    for own in ordered.filter(follows | follows.shift(-1)).partition_by(group):
        ranks = own["rank"].to_numpy()
        bits = panel.summarise(own["place"].to_numpy(), genotype_bits) if panel else None
        claimed_by, strength[ranks] = _claim(ranks, own["position"].to_numpy(), bases, bits, r2)
        index[ranks] = ranks[claimed_by]
    return pl.DataFrame({"index": index, "r2": pl.Series(strength).fill_nan(None)})


def _claim(
    ranks: np.ndarray, positions: np.ndarray, bases: float, bits: np.ndarray | None, r2: float
) -> tuple[np.ndarray, np.ndarray]:
    """For one chromosome's variants, in order of position."""
    claimed_by, strength = np.arange(len(ranks)), np.full(len(ranks), np.nan)
    free = np.ones(len(ranks), bool)
    starts = np.searchsorted(positions, positions - bases, side="right")
    ends = np.searchsorted(positions, positions + bases, side="left")
    for one in np.argsort(ranks).tolist():
        if not free[one]:
            continue
        free[one] = False
        near = starts[one] + np.flatnonzero(free[starts[one] : ends[one]])
        if bits is not None and len(near):
            measured = haplotype_r2(bits[one], bits[near])
            near = near[measured > r2]
            strength[near] = measured[measured > r2]
        claimed_by[near], free[near] = one, False
    return claimed_by, strength


def possible_proxies(panel: Panel, missing: pl.DataFrame, bases: int, r2: float) -> pl.DataFrame:
    """The panel's variants that could stand in for each missing instrument, best first.

    Args:
        panel: Where to look.
        missing: A `key`, the panel's `chromosome`, `position` and `place`, and the `sign` that
            turns the panel's effect allele into the instrument's.
        bases: How far to look.
        r2: The least squared correlation of dosages.

    Returns:
        The `IDENTITY` columns and `place`; the `instrument`'s key; and `r`, the correlation
        between copies of the two effect alleles.
    """
    records = panel.near(missing, bases).sort("chromosome", "position", "place")
    positions, places = records["position"].to_numpy(), records["place"].to_numpy()
    runs = records["chromosome"].rle().struct.unnest().with_columns(end=pl.col("len").cum_sum())
    spans = {name: (end - length, end) for length, name, end in runs.rows()}
    found = []
    for one in missing.iter_rows(named=True):
        first, last = spans[one["chromosome"]]
        ends = [one["position"] - bases, one["position"] + bases + 1]
        rows = np.arange(*first + np.searchsorted(positions[first:last], ends))
        r = one["sign"] * _correlations(panel, one["place"], places[rows])
        good = (r**2 >= r2) & (places[rows] != one["place"])
        rows, distance = rows[good], np.abs(positions[rows[good]] - one["position"])
        found.append((rows, r[good], distance, np.full(len(rows), one["key"])))
    rows, *columns = map(np.concatenate, zip(*found, strict=True))
    more = dict(zip(("r", "distance", "instrument"), columns, strict=True))
    proxies = identified(records[rows].with_columns(**more), *more)
    proxies = proxies.with_columns(eaf=panel.frequencies(proxies["place"].to_numpy()))
    rare = (pl.col("eaf") - 0.5).abs() > 0.5 - COMMONEST_PALINDROME
    proxies = proxies.filter(rare | ~is_palindrome(pl.col("effect_allele"), pl.col("other_allele")))
    proxies = proxies.sort(-pl.col("r").abs().round(5), "distance", "place")
    return proxies.select(*IDENTITY, "place", "r", pl.col("instrument").cast(missing["key"].dtype))


def _correlations(panel: Panel, place: int, others: np.ndarray) -> np.ndarray:
    own = unit_dosages(panel.counts(np.array([place])), np.float32)[0]
    r = panel.summarise(others, partial(correlations_with, own))
    return np.clip(r.astype(np.float64).round(6), -1, 1)


def best_proxies(proxies: pl.DataFrame, aligned: pl.DataFrame, taken: pl.DataFrame) -> pl.DataFrame:
    """One usable proxy for each instrument that has any. No analysis uses a variant twice.

    Args:
        proxies: From `possible_proxies`, with the `analysis` of each instrument.
        aligned: From `Found.aligned`, for those rows and the outcome.
        taken: `analysis` and `place` of the instruments, which must not also serve as proxies.

    Returns:
        The instrument's `key`, and the outcome's `beta`, `se` and `n` per copy of the proxy's
        `proxy_effect_allele`, which is the one inherited with the instrument's effect allele.
    """
    options = proxies.hstack(aligned.select("beta", "se", "n", "caveat", "fate", "row")).filter(
        ALIVE
    )
    options = options.join(taken, on=["analysis", "place"], how="anti", maintain_order="left")
    served, used, chosen = set(), set(), []
    choices = options.select("instrument", "analysis", "row").iter_rows()
    for number, (instrument, analysis, row) in enumerate(choices):
        if instrument not in served and (analysis, row) not in used:
            served.add(instrument)
            used.add((analysis, row))
            chosen.append(number)
    together = pl.col("r") > 0
    return options[chosen].select(
        "se",
        "n",
        "caveat",
        key="instrument",
        beta=pl.col("beta") * pl.col("r").sign(),
        proxy="variant",
        proxy_r2=pl.col("r") ** 2,
        proxy_effect_allele=pl.when(together).then("effect_allele").otherwise("other_allele"),
        proxy_other_allele=pl.when(together).then("other_allele").otherwise("effect_allele"),
    )


def signed_ld(panel: Panel, variants: pl.DataFrame, bases: float) -> np.ndarray:
    """Correlations between effect alleles; zero across chromosomes and gaps of `bases` or more.

    Args:
        panel: The genotypes.
        variants: The panel's `chromosome`, `position` and `place`, and a `sign` as above.
        bases: The gap. Beyond it, a panel's correlations are only sampling noise.
    """
    check_size(len(variants), panel.name)
    gap = (pl.col("position").diff() >= bases) | (
        pl.col("chromosome").shift() != pl.col("chromosome")
    )
    ordered = variants.with_row_index("row").sort("chromosome", "position")
    matrix = np.eye(len(variants))
    for block in ordered.with_columns(block=gap.fill_null(False).cum_sum()).partition_by("block"):
        dosages = panel.summarise(block["place"].to_numpy(), unit_dosages)
        dosages *= block["sign"].to_numpy()[:, None]
        own = block["row"].to_numpy()
        matrix[np.ix_(own, own)] = dosages @ dosages.T
    return matrix


def unit_dosages(counts: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """Rows whose dot products are signed correlations. A missing genotype counts as the mean."""
    called = counts != MISSING
    dosages = np.maximum(counts, 0).astype(dtype)
    dosages -= dosages.sum(axis=1, keepdims=True) / np.maximum(called.sum(axis=1, keepdims=True), 1)
    dosages *= called
    length = np.sqrt(np.einsum("vp,vp->v", dosages, dosages))[:, None]
    return dosages / np.where(length > 0, length, 1)


def correlations_with(unit: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`unit_dosages(counts)` times one such row, in fewer passes if none is missing."""
    if counts.min(initial=0) == MISSING:
        return unit_dosages(counts, unit.dtype.type) @ unit
    dosages = counts.astype(unit.dtype)
    products, sums = (np.vecdot(dosages, each) for each in (unit, np.ones_like(unit)))
    means = sums.astype(float) / len(unit)
    spread = np.vecdot(dosages, dosages) - len(unit) * means**2
    return (products - means * unit.sum(dtype=float)) / np.sqrt(
        np.where(spread > 0, spread, np.inf)
    )


def genotype_bits(counts: np.ndarray) -> np.ndarray:
    """Who has 0, 1 and 2 copies, as bits: (variant, 3, word)."""
    packed = np.stack([np.packbits(counts == copies, axis=1) for copies in range(3)], axis=1)
    padded = np.pad(packed, [(0, 0), (0, 0), (0, -packed.shape[2] % 8)])
    return np.ascontiguousarray(padded).view(np.uint64)


def haplotype_r2(one: np.ndarray, others: np.ndarray) -> np.ndarray:
    """r² from maximum-likelihood haplotype frequencies, the measure of PLINK 1.9's `--clump`.

    Args:
        one: The `genotype_bits` of a variant, (3, word).
        others: Those of several, (variant, 3, word).
    """
    table = np.bitwise_count(one[:, None, None] & others.transpose(1, 0, 2)).sum(axis=3)
    table = table / np.maximum(2 * table.sum(axis=(0, 1)), 1)
    # Only people heterozygous at both variants have haplotypes that cannot be counted.
    unphased = table[1, 1]
    a, b, c, d = (2 * table[i, j] + table[i, 1] + table[1, j] for i in (0, 2) for j in (0, 2))
    coupled = _most_likely_share(a, b, c, d, unphased)
    first, second = a + b + unphased, a + c + unphased
    spread = first * (1 - first) * second * (1 - second)
    disequilibrium = a + coupled - first * second
    return np.where(spread > 1e-15, disequilibrium**2 / np.maximum(spread, 1e-15), 0.0)


def _most_likely_share(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, h: np.ndarray
) -> np.ndarray:
    """The x that makes frequencies a + x, b + h - x, c + h - x and d + x most likely.

    The likelihood is stationary where x (b + h - x) (c + h - x) = (h - x) (a + x) (d + x).
    """
    roots = _cubic_roots(
        (a + d - b - c - 3 * h) / 2, ((b + h) * (c + h) + a * d - h * (a + d)) / 2, -h * a * d / 2
    )
    x = np.clip(np.vstack([roots, np.zeros_like(h), h]), 0, h)
    frequencies = (a + x, b + h - x, c + h - x, d + x)
    both = frequencies[0] * frequencies[3] + frequencies[1] * frequencies[2]
    terms = zip((a, b, c, d, h), (*frequencies, both), strict=True)
    likelihood = np.sum([seen * np.log(np.maximum(p, 1e-300)) for seen, p in terms], axis=0)
    return np.take_along_axis(x, likelihood.argmax(axis=0)[None], axis=0)[0]


def _cubic_roots(b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """Real parts of the roots of x³ + bx² + cx + d, by Cardano's formula: (3, equation)."""
    p, q = b * b - 3 * c, 2 * b**3 - 9 * b * c + 27 * d
    root = np.sqrt((q * q - 4 * p**3).astype(complex))
    u = ((q + np.where(q < 0, -root, root)) / 2) ** (1 / 3)
    turns = np.exp(2j * np.pi * np.arange(3) / 3)[:, None] * np.where(u == 0, 1e-100, u)
    return -(b + turns + p / turns).real / 3
