"""Between z-scores and -log10 p, which holds p-values too small for a float."""

import math

import numpy as np
from scipy import special

LN_10 = math.log(10)
# A normal 95% interval reaches this many standard errors to each side.
Z_95 = float(special.ndtri(0.975))


def log_p_of(z: np.ndarray) -> np.ndarray:
    """-log10 of the two-sided p-value."""
    return -(special.log_ndtr(-np.abs(z)) + math.log(2)) / LN_10


def z_of(log_p: np.ndarray | float) -> np.ndarray:
    """The size of the z-score with this -log10 p."""
    return np.abs(special.ndtri_exp(-np.asarray(log_p) * LN_10 - math.log(2)))
