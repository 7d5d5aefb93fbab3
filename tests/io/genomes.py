"""Whole GWAS results of two traits, with known overlap and polygenic effects."""

import numpy as np
import polars as pl

from tests.io.studies import with_z


def z_scores(
    seed, size, overlap=0.0, polygenic=0.0, rg=0.0, theta=0.0, share=0.2, hits=200, spread=5
):
    """The exposure's and the outcome's, for independent variants.

    `polygenic` is the mean χ² that small effects add to each trait, through a `share` of the
    variants. A fifth of the large effects on the exposure, the `hits`, have direct effects too.
    `spread` is the SD of the hits' true z-scores.
    """
    random = np.random.default_rng(seed)

    def correlated(r):
        return random.multivariate_normal([0, 0], [[1, r], [r, 1]], size).T

    x, y = correlated(rg) * (random.random(size) < share) * np.sqrt(polygenic / share)
    strong = random.permutation(size)[:hits]
    x[strong] += random.normal(0, spread, hits)
    y[strong[: hits // 5]] += random.normal(0, 3, hits // 5)
    return np.array([x, y + theta * x]) + correlated(overlap)


def genome_pair(seed, size, **options):
    """Two studies in the layout of `study_pair`."""
    random, number = np.random.default_rng([seed, 1]), np.arange(size)
    alleles = pl.Series(random.choice(["AG", "CT", "GA", "AC", "TG", "AT"], size))
    variants = pl.DataFrame(
        {
            "rsid": "rs" + pl.Series(101 + number).cast(pl.String),
            "chromosome": number * 22 // size + 1,
            "position": 1_000_000 + number % -(-size // 22) * (2_200_000_000 // size) + number % 97,
            "effect_allele": alleles.str.head(1),
            "other_allele": alleles.str.tail(1),
            "eaf": random.uniform(0.1, 0.35, size).round(3),
            "n": 100_000,
        }
    )
    return [with_z(variants, z) for z in z_scores(seed, size, **options)]
