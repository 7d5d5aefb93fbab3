"""From what users pass as instruments to the data sets that one MR method takes."""

from dataclasses import replace
from typing import Any

import numpy as np

from mendelax.errors import InputError
from mendelax.findings import Findings
from mendelax.genetics.instruments import PER_EXPOSURE, Instruments, Pairs
from mendelax.genetics.mr import MR_COLUMNS, MRMethod
from mendelax.kernel.data import DataSets, identities_of
from mendelax.kernel.method import Method

_MOST_NAMED = 5


def load_pairs(source: Any, notes: Findings, ld: Any = None) -> Pairs:
    """Pairs from a path, a frame, a dict of columns, or one or more `Instruments`."""
    if isinstance(source, Instruments):
        source = [source]
    if isinstance(source, list | tuple) and all(isinstance(one, Instruments) for one in source):
        source = Pairs.of(source)
    if isinstance(source, Pairs) and ld is None:
        return source
    # Polars loads only when there is a table to read.
    from mendelax.io.instruments import read_ld, read_pairs

    if isinstance(source, Pairs):
        return read_ld(ld, source)
    pairs, remarks = read_pairs(source, ld=ld)
    notes.warn(*remarks)
    return pairs


def usable(pairs: Pairs, notes: Findings) -> Pairs:
    """Drop the rows that no method can use, and say which."""
    faults = pairs.faults()
    for reason, rows in faults.items():
        if count := rows.sum():
            named = ", ".join(pairs.variants[rows][:_MOST_NAMED])
            more = ", …" if count > _MOST_NAMED else ""
            notes.warn(f"Dropped {count:,} of {len(rows):,} variants for {reason}: {named}{more}.")
    bad = np.any(list(faults.values()), axis=0)
    return pairs.keep(~bad) if bad.any() else pairs


def with_correlated_errors(pairs: Pairs, overlap: Any, exposure_correlation: Any) -> Pairs:
    """Set the correlations of the exposures' errors with the outcome's, and with each other's.

    Whichever is None stays as the pairs have it.
    """
    if overlap is None and exposure_correlation is None:
        return pairs
    width, own = pairs.n_exposures, pairs.error_correlation
    matrices = np.eye(width + 1)[None] if own is None else np.triu(own)
    if overlap is not None:
        matrices[:, :width, width] = _correlations("overlap", overlap, width)
    if exposure_correlation is not None:
        matrices[:, *np.triu_indices(width, 1)] = _between_exposures(exposure_correlation, width)
    matrices += np.triu(matrices, 1).mT
    if np.linalg.eigvalsh(matrices).min() < 1e-4:
        raise InputError(
            "No errors can have this overlap and these exposure correlations at once: their "
            "matrix is not positive definite. Give values nearer zero."
        )
    shape = len(pairs), width + 1, width + 1
    return replace(pairs, error_correlation=np.broadcast_to(matrices, shape))


def traits_of(method: Method) -> MRMethod:
    """What an MR method declares of itself, as its attribute `mr`."""
    return method.mr  # type: ignore[attr-defined]


def obstacle(method: Method, pairs: Pairs) -> str | None:
    """Why the method cannot take these pairs at all, if it cannot."""
    traits = traits_of(method)
    if pairs.n_exposures > 1 and not traits.multivariable:
        return "takes one exposure only"
    if traits.most_exposures and pairs.n_exposures > traits.most_exposures:
        return f"takes at most {traits.most_exposures} exposures"
    if traits.genome_wide:
        return "needs genome-wide data: give whole GWAS files to mr as --exposure and --outcome"
    if pairs.ld is not None and not traits.correlated:
        return "needs independent variants"
    missing = [name for name in method.columns if name not in pairs.columns]
    return f"needs the column {', '.join(missing)}" if missing else None


def data_sets(method: Method, pairs: Pairs) -> DataSets:
    """The columns and matrices that the method declares, in the shapes that it expects."""
    traits = traits_of(method)
    wanted = dict.fromkeys((*MR_COLUMNS, *method.columns, *method.optional_columns))
    columns = {name: pairs.columns[name] for name in wanted if name in pairs.columns}
    if not traits.multivariable:
        columns |= {name: columns[name][:, 0] for name in PER_EXPOSURE if name in columns}
    errors = pairs.error_correlation if traits.overlap else None
    return DataSets(
        columns,
        pairs.sizes,
        _identities(pairs),
        constants={} if errors is None else {"error_correlation": errors},
        pairwise={} if pairs.ld is None else {"ld": pairs.ld},
    )


def plain_sets(pairs: Pairs, more: tuple[str, ...] = ()) -> DataSets:
    """The effects of the first exposure and the outcome, and any `more` columns."""
    columns = {name: pairs.columns[name] for name in (*MR_COLUMNS, *more)}
    columns |= {name: columns[name][:, 0] for name in PER_EXPOSURE if name in columns}
    return DataSets(columns, pairs.sizes, _identities(pairs))


def _identities(pairs: Pairs) -> np.ndarray:
    names = zip(pairs.outcomes, *pairs.exposures.T, strict=True)
    return identities_of("\t".join(each) for each in names)


def _between_exposures(values: Any, width: int) -> np.ndarray:
    """The upper triangle, from one value, that triangle or the matrix."""
    given, above = _as_numbers("exposure correlation", values), np.triu_indices(width, 1)
    if given.shape == (width, width):
        upper, lower = given[above], given.T[above]
        if lower.any() and not np.allclose(upper, lower, atol=1e-3):
            raise InputError("The exposure correlation is not symmetric; give the whole matrix.")
        given = upper
    return _correlations("exposure correlation", given, len(above[0]))


def _as_numbers(name: str, values: Any) -> np.ndarray:
    try:
        return np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        raise InputError(f"The {name} is {values!r}; give numbers between -1 and 1.") from None


def _correlations(name: str, values: Any, count: int) -> np.ndarray:
    given = _as_numbers(name, values)
    if not count:
        raise InputError(f"An {name} needs at least two exposures; there is one.")
    if given.shape not in ((1,), (count,)) or not (np.abs(given) < 1).all():
        amount = "one value" if count == 1 else f"one value, or {count},"
        raise InputError(f"The {name} is {given.tolist()}; give {amount} between -1 and 1.")
    return given
