"""The options of a screen. Light to import, because `--help` shows their defaults."""

from typing import Any

from mendelax.errors import InputError

USUAL_METHODS = ("ivw", "egger", "horse", "mixture")
FDR = 0.05
CIS_KB = 1000.0


def check_screen_options(fdr: Any, genes: Any, cis_kb: Any, region: Any, overlap: Any) -> None:
    if not isinstance(fdr, int | float) or not 0 < fdr <= 1:
        raise InputError(f"--fdr is {fdr!r}; give a number above 0 and at most 1.")
    if not isinstance(cis_kb, int | float) or not 0 <= cis_kb <= 1_000_000:
        raise InputError(f"--cis-kb is {cis_kb!r}; give a number from 0 to 1,000,000.")
    if genes is None and cis_kb != CIS_KB:
        raise InputError("--cis-kb needs the genes' positions. Give --genes, or leave it out.")
    if genes is not None and region:
        raise InputError("Give either --genes, or one --region for all exposures, not both.")
    if overlap is not None and not (isinstance(overlap, int | float) and abs(overlap) < 1):
        raise InputError(f"--overlap is {overlap!r}; give one number between -1 and 1.")
