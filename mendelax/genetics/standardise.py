"""Effects per standard deviation of genotype, so that θ is in standard deviations or log odds."""

from dataclasses import replace

import numpy as np

from mendelax.errors import InputError
from mendelax.findings import Findings, note
from mendelax.genetics.instruments import Pairs
from mendelax.text_lists import listed


def standardised(pairs: Pairs, findings: Findings | None = None) -> Pairs:
    """Rescale every effect and its standard error together, which leaves z-scores as they were.

    A continuous trait gets the standard error 1/√n. Log odds ratios are multiplied by the
    genotype's standard deviation, √(2f(1 − f)).

    Args:
        pairs: Effects per allele.
        findings: Is told of any variants that are dropped.

    Returns:
        The pairs, without the variants whose sample size or frequency is missing or impossible.

    Raises:
        InputError: Most variants of a pair are such.
    """
    columns = pairs.columns
    by_exposure = [
        _factors(pairs, "exposure", index, columns["sx"][:, index])
        for index in range(pairs.n_exposures)
    ]
    x_factor, y_factor = np.column_stack(by_exposure), _factors(pairs, "outcome", 0, columns["sy"])
    factors = {"bx": x_factor, "sx": x_factor, "by": y_factor, "sy": y_factor}
    pairs = replace(pairs, columns=columns | {k: columns[k] * each for k, each in factors.items()})
    lost = np.isnan(x_factor).any(axis=1) | np.isnan(y_factor)
    if not lost.any():
        return pairs
    if findings is not None:
        message = (
            f"Dropped {lost.sum():,} of {len(lost):,} variants that cannot be standardised, having "
            f"no sample size or no frequency between 0 and 1: {listed(pairs.variants[lost], 5)}."
        )
        findings.add(note("not-standardised", message))
    return pairs.keep(~lost)


def units_note(pairs: Pairs) -> str:
    """What the estimates mean after standardising. It shows how each trait was taken."""

    def units(binary: np.ndarray) -> str:
        return " or ".join(
            "log odds" if kind else "standard deviations" for kind in np.unique(binary)
        )

    return (
        f"Effects were standardised: the exposure is in {units(pairs.binary_exposures)}, "
        f"and the outcome in {units(pairs.binary_outcomes)}."
    )


def _factors(pairs: Pairs, side: str, index: int, se: np.ndarray) -> np.ndarray:
    """What to multiply one trait's effects by; NaN where that is unknown."""
    size_column, names, binaries = {
        "exposure": ("nx", pairs.exposures[:, index], pairs.binary_exposures[:, index]),
        "outcome": ("ny", pairs.outcomes, pairs.binary_outcomes),
    }[side]
    pair, unknown = pairs.pair_of_row, np.full(len(se), np.nan)
    binary = binaries[pair].astype(bool)
    size, frequency = pairs.columns.get(size_column, unknown), pairs.columns.get("eaf", unknown)
    size = size[:, index] if size.ndim == 2 else size

    def refuse(rows: np.ndarray, needed: str, remedy: str) -> None:
        most = 2 * np.bincount(pair[rows], minlength=len(pairs)) > pairs.sizes
        if most.any():
            first = (rows & most[pair]).argmax()
            raise InputError(
                f"Cannot standardise {names[pair[first]]}: {rows.sum():,} of {len(rows):,} "
                f"variants, such as {pairs.variants[first]}, have no {needed}. {remedy}"
            )

    size = np.where((size > 1) & np.isfinite(size), size, np.nan)
    frequency = np.where((frequency > 0) & (frequency < 1), frequency, np.nan)
    refuse(
        ~binary & np.isnan(size),
        "sample size",
        f"Give it in the table's column {size_column}, or with --{side}-n for a GWAS file. If the "
        f"effects are log odds ratios, give the table a column {side}_type that holds 'binary', "
        f"or use --{side}-type binary for a GWAS file.",
    )
    refuse(
        binary & np.isnan(frequency),
        "allele frequency between 0 and 1",
        "Log odds ratios need one: give it in the column eaf, as a fraction.",
    )
    return np.sqrt(
        np.where(binary, 2 * frequency * (1 - frequency), 1 / np.where(binary, 1, size * se**2))
    )
