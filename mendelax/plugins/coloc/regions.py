"""The regions that `coloc` compares, and what each trait's results in them show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int, Shaped

from mendelax.io.gwas.matching import IDENTITY, Origin

# Both are in z². A gap of six is a Bayes factor of twenty.
CLEAR_GAP = 6
SIGNAL = 16
# The least z² at which fine-mapping would find a further signal.
_SECOND_SIGNAL = 20
SIDES = {"x": "exposure", "y": "outcome"}
# A region is sparse with fewer variants than this so near to its strongest, or if the traits share
# under this part of many variants that follow one trait's signal.
_FEWEST_NEAR, _NEAR_BASES = 20, 100_000
_LEAST_SHARED, _MANY = 0.25, 10


@dataclass(frozen=True)
class Trait:
    """One side of the comparison, with a value for each region.

    Attributes:
        names: The trait's name.
        log_odds: Its effects are in log odds.
        counts: Its own variants, shared or not.
        sd: As its standard errors imply; NaN without frequencies and a sample size.
        lead_is_lost: Its strongest variant is not among the shared ones.
        uneven_n: A smaller sample may be why it is weaker at the other trait's strongest variants.
    """

    names: Shaped[np.ndarray, " region"]
    log_odds: Bool[np.ndarray, " region"]
    counts: Int[np.ndarray, " region"]
    sd: Float[np.ndarray, " region"]
    lead_is_lost: Bool[np.ndarray, " region"]
    uneven_n: Bool[np.ndarray, " region"]


@dataclass(frozen=True)
class Regions:
    """The variants that both traits have, one region after another.

    Attributes:
        rows: `variant`, `position`, `bx`, `sx`, `nx`, `by`, `sy` and `ny`; and its place in
            `listing`, as `listed`.
        is_sparse: It has too few variants to be likely to hold the causal ones.
        has_overlap: Some variant is clearly associated with both traits.
        listing: The identity of every row that the exposure has, in the input's order, with its
            region's number in `locus`. LD is looked up by it.
        origin: Where that comes from.
        unshared: The identity, `z`, `side` and `locus` of the clearly associated variants that only
            one trait has, if the input names them.
    """

    names: list[str]
    sizes: Int[np.ndarray, " region"]
    rows: pl.DataFrame
    traits: tuple[Trait, Trait]
    is_sparse: Bool[np.ndarray, " region"]
    has_overlap: Bool[np.ndarray, " region"]
    listing: pl.DataFrame | None
    origin: Origin
    unshared: pl.DataFrame | None = None

    @property
    def key(self) -> dict[str, Shaped[np.ndarray, " region"]]:
        """The columns that tell the regions apart."""
        x, y = (trait.names for trait in self.traits)
        return {"exposure": x, "outcome": y, "region": np.array(self.names, dtype=object)}

    def label(self, region: int) -> str:
        """What messages call one."""
        x, y = (trait.names[region] for trait in self.traits)
        return f"{x} and {y}, {self.names[region]}"


def regions_of(
    names: pl.DataFrame,
    shared: pl.DataFrame,
    own: Sequence[pl.DataFrame],
    listing: pl.DataFrame | None,
    origin: Origin,
) -> Regions:
    """From the regions' names, the shared rows and each trait's own. `pair` numbers a region."""
    numbers = pl.DataFrame({"pair": np.arange(len(names))})

    def by_region(rows: pl.DataFrame, **summaries: pl.Expr) -> pl.DataFrame:
        found = rows.group_by(pl.col("pair").cast(pl.Int64)).agg(**summaries)
        return numbers.join(found, on="pair", how="left", maintain_order="left")

    x, y, position = _z_squared("x"), _z_squared("y"), pl.col("position")
    near = ((position - position.get((x + y).arg_max())).abs() <= _NEAR_BASES).sum()
    together = by_region(
        shared,
        sparse=(near < _FEWEST_NEAR) & ~position.has_nulls(),
        overlap=((x > _SECOND_SIGNAL) & (y > _SECOND_SIGNAL)).any(),
    ).fill_null(False)
    # Only these few can be a trait's lead or candidate, and the test of sample sizes is slow.
    strongest = shared.filter(_is_near_the_lead(x) | _is_near_the_lead(y))
    traits, is_sparse, z_squared = [], together["sparse"], (pl.col("beta") / pl.col("se")) ** 2
    for k, other, rows in zip(SIDES, reversed(SIDES), own, strict=True):
        alone = by_region(
            rows,
            count=pl.len(),
            log_odds=pl.col("log_odds").any(),
            sd=_implied_sd(pl.col("se"), pl.col("maf"), pl.col("n")),
            lead=z_squared.max(),
            followers=_followers(z_squared),
        )
        both = by_region(shared, lead=_z_squared(k).max(), followers=_followers(_z_squared(k)))
        uneven = by_region(strongest, uneven=_is_uneven(k, other))["uneven"]
        is_thinned = both["followers"] < _LEAST_SHARED * alone["followers"]
        is_sparse |= (is_thinned & (alone["followers"] >= _MANY)).fill_null(False)
        lost = (alone["lead"] > both["lead"] + CLEAR_GAP) & (alone["lead"] > SIGNAL)
        traits.append(
            Trait(
                names[k].to_numpy(),
                alone["log_odds"].fill_null(False).to_numpy(),
                alone["count"].fill_null(0).to_numpy(),
                alone["sd"].to_numpy(),
                lost.fill_null(False).to_numpy(),
                uneven.fill_null(False).to_numpy(),
            )
        )
    sizes = np.bincount(shared["pair"].to_numpy().astype(int), minlength=len(names))
    columns = shared.select("variant", "position", "bx", "sx", "nx", "by", "sy", "ny", "listed")
    flags = is_sparse.to_numpy(), together["overlap"].to_numpy()
    both_traits, unshared = (traits[0], traits[1]), _unshared(shared, own)
    return Regions(
        names["region"].to_list(), sizes, columns, both_traits, *flags, listing, origin, unshared
    )


def _unshared(shared: pl.DataFrame, own: Sequence[pl.DataFrame]) -> pl.DataFrame | None:
    """A shared row is known by the size of its z-score, whatever the two traits call it."""
    if "variant" not in own[0]:
        return None
    z, sides = pl.col("beta") / pl.col("se"), []
    for k, rows in zip(SIDES, own, strict=True):
        kept = shared.select("pair", size=_z_squared(k))
        strong = rows.with_columns(size=z**2).filter(pl.col("size") > SIGNAL)
        lost = strong.join(kept, on=["pair", "size"], how="anti")
        sides.append(lost.select(*IDENTITY, z=z, side=pl.lit(k), locus="pair"))
    return pl.concat(sides, how="vertical_relaxed").sort("locus", maintain_order=True)


def _followers(z_squared: pl.Expr) -> pl.Expr:
    """How many variants have a clear association at least half as strong as the strongest."""
    return ((z_squared > SIGNAL) & (z_squared > z_squared.max() / 2)).sum()


def _z_squared(k: str) -> pl.Expr:
    return (pl.col(f"b{k}") / pl.col(f"s{k}")) ** 2


def _is_near_the_lead(z_squared: pl.Expr) -> pl.Expr:
    return z_squared >= z_squared.max().over("pair") - CLEAR_GAP


def _is_uneven(k: str, other: str) -> pl.Expr:
    """Whether a candidate of the other trait could lead this one, given as large a sample."""
    own, others = _z_squared(k), _z_squared(other)
    lead = own.arg_max()
    # Where n is not given for each variant, the standard errors show it, though less exactly.
    n, implied_n = pl.col(f"n{k}"), pl.col(f"s{k}") ** -2 / (pl.col("maf") * (1 - pl.col("maf")))
    stated, implied = n / n.get(lead), implied_n / implied_n.get(lead)
    share = pl.when(stated < 0.95).then(stated).when(implied < 0.7).then(implied)
    is_candidate = (others > others.max() - CLEAR_GAP) & (others.max() > SIGNAL)
    could_lead = (own.sqrt() + 2) ** 2 / share > own.max()
    matters = (own.max() > SIGNAL) & (own.max() * (1 - share) > CLEAR_GAP)
    return (is_candidate & could_lead & matters).any()


def _implied_sd(se: pl.Expr, frequency: pl.Expr, n: pl.Expr) -> pl.Expr:
    """The slope of the genotypes' sum of squares on precision is the trait's variance."""
    known = frequency.is_not_null()
    squares = 2 * n.median() * frequency * (1 - frequency)
    variance = (squares / se**2).sum() / (se**-4).filter(known).sum()
    return pl.when(variance > 0).then(variance.sqrt())
