"""genal's MR from two GWAS files: python -m benchmarks.peers.genal_mr EXPOSURE OUTCOME PANEL

It reads, clumps, finds proxies, harmonises and fits its default methods. It draws no report.
"""

import shutil
import subprocess
import sys
from importlib.util import find_spec


def beside(bench, exposure, outcome, panel):
    """Time it on the files of `write_studies`, if it and a plink2 that clumps are installed."""
    if find_spec("genal") and shutil.which("plink2") and _plink2_clumps():
        # It keeps its settings in the home folder, and its scratch files in the working one.
        alone = "env", f"--chdir={bench.folder}", f"HOME={bench.folder}"
        bench.peer("genal", *alone, sys.executable, "-P", __file__, exposure, outcome, panel)


def _plink2_clumps():
    """Builds from 2022, such as Debian 12's, lack the flag that genal calls."""
    return b"--clump " in subprocess.check_output(["plink2", "--help"])


def analyse(exposure, outcome, panel):
    import genal
    import pandas

    genal.set_plink(shutil.which("plink2"))
    x = genal.Geno(
        pandas.read_csv(exposure, sep="\t"),
        CHR="chromosome",
        POS="base_pair_location",
        SNP="rsid",
        EA="effect_allele",
        NEA="other_allele",
        BETA="beta",
        SE="standard_error",
        P="p_value",
        EAF="effect_allele_frequency",
    )
    y = genal.Geno(
        pandas.read_csv(outcome, sep=" "),
        CHR="CHROM",
        POS="GENPOS",
        SNP="ID",
        EA="ALLELE1",
        NEA="ALLELE0",
        EAF="A1FREQ",
    )
    for each in (x, y):
        each.preprocess_data("Fill_delete", reference_panel=panel, effect_column="BETA")
    instruments = x.clump(r2=0.001, reference_panel=panel)
    instruments.query_outcome(y, reference_panel=panel)
    print(instruments.MR(nboot=1000))


if __name__ == "__main__":
    analyse(*sys.argv[1:])
