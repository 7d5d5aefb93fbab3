"""What association and meta-analysis programs write."""

from dataclasses import replace

from mendelax.genetics.formats import Format, Part
from mendelax.plugins.formats.common import EFFECTS, GENERIC, OTHER_MODELS, UNSIGNED

_A1_A2 = {**UNSIGNED, **EFFECTS, "effect_allele": "A1", "other_allele": "A2"}
_ALLELE1_ALLELE0 = {
    **UNSIGNED,
    "effect_allele": "ALLELE1",
    "other_allele": "ALLELE0",
    "beta": "BETA",
    "eaf": "A1FREQ",
}
_ALT_REF = {**UNSIGNED, "effect_allele": "ALT", "other_allele": "REF"}
_ADDITIVE = {"TEST": ("ADD", "ADD-CONDTL")}

_FASTGWA = Format(
    "fastGWA",
    ("CHR", "SNP", "POS", "A1", "A2", "N", "AF1", "BETA"),
    {**_A1_A2, "eaf": "AF1"},
    linear_if="BETA",
)


def _twosamplemr(side: str) -> Format:
    names = {
        "effect_allele": "effect_allele",
        "other_allele": "other_allele",
        "beta": "beta",
        "se": "se",
        "p": "pval",
        "eaf": "eaf",
        "n": "samplesize",
        "cases": "ncase",
        "controls": "ncontrol",
        "units": "units",
        "trait_id": "id",
    }
    return Format(
        f"TwoSampleMR {side} data",
        ("SNP", f"effect_allele.{side}", f"beta.{side}"),
        {
            **{role: f"{name}.{side}" for role, name in names.items()},
            "id": "SNP",
            "chromosome": f"chr.{side}|chr",
            "position": f"pos.{side}|pos",
            "trait": side,
        },
        flagged={f"mr_keep.{side}": ("FALSE",), "mr_keep": ("FALSE",)},
        side=side,
    )


PROGRAMS = {
    "plink1-assoc": Format(
        "PLINK 1 --assoc",
        ("CHR", "SNP", "BP", "A1", "F_A", "F_U", "A2"),
        {**_A1_A2, "eaf": "F_U"},
    ),
    "plink1-regression": Format(
        "PLINK 1 --linear or --logistic",
        ("CHR", "SNP", "BP", "A1", "TEST", "NMISS"),
        {**_A1_A2, "z": "STAT", "n": "NMISS", "eaf": "FRQ|A1_FREQ|EAF"},
        keep=_ADDITIVE,
        refused=OTHER_MODELS,
        # With `--logistic beta`, the header is that of `--linear`.
        binary_file=r"\.logistic",
    ),
    "plink2": Format(
        "PLINK 2 --glm",
        ("ID", "REF", "ALT|ALT1", "A1", "OBS_CT|TEST"),
        {
            **_A1_A2,
            "other_allele": "OMITTED|AX|REF|ALT|ALT1",
            "se": "SE|LOG(OR)_SE",
            "eaf": "A1_FREQ",
            "info": "MACH_R2",
        },
        keep=_ADDITIVE,
        refused=OTHER_MODELS,
        flagged={"ERRCODE": ("UNFINISHED", "FIRTH_CONVERGE_FAIL", "INVALID_RESULT")},
        binary_if="FIRTH?|Z_STAT",
        linear_if="T_STAT",
        binary_file=r"\.glm\.(logistic|firth)",
    ),
    "regenie": Format(
        "REGENIE",
        ("CHROM", "GENPOS", "ID", "ALLELE0", "ALLELE1", "BETA"),
        {**_ALLELE1_ALLELE0, "position": "GENPOS"},
        keep=_ADDITIVE,
        flagged={"EXTRA": ("TEST_FAIL",)},
        binary_if="A1FREQ_CASES",
        # The UK Biobank Pharma Proteomics Project: its ids are on GRCh37, but not its positions.
        build_of_ids={r":imp:v1$": "GRCh38"},
    ),
    "bolt-lmm": Format(
        "BOLT-LMM",
        ("SNP", "ALLELE1", "ALLELE0", "BETA", "P_BOLT_LMM_INF|P_BOLT_LMM|P_LINREG"),
        {**_ALLELE1_ALLELE0, "p": "P_BOLT_LMM_INF|P_BOLT_LMM|P_LINREG"},
        linear_if="BETA",
    ),
    "saige": Format(
        "SAIGE",
        ("Allele1", "Allele2", "AF_Allele2", "BETA", "p.value|Tstat"),
        {
            **UNSIGNED,
            "effect_allele": "Allele2",
            "other_allele": "Allele1",
            "beta": "BETA",
            "eaf": "AF_Allele2",
            "cases": f"{UNSIGNED['cases']}|N_event|N.Events",
            "controls": f"{UNSIGNED['controls']}|N_censor|N.Censored",
        },
        binary_if="p.value.NA|AF_case|AF.Cases",
        hazard_if="AF_event|N_event|AF.Events|N.Events",
    ),
    "epacts": Format(
        "EPACTS",
        ("CHROM", "BEG|BEGIN", "END", "MARKER_ID", "NS", "BETA"),
        {
            **UNSIGNED,
            "id": (Part("MARKER_ID", r"_(rs\d+)"), Part("MARKER_ID", "^([^_]+_[^_]+)")),
            "position": "BEG|BEGIN",
            "effect_allele": Part("MARKER_ID", "^[^_]+_[^/]+/([^_]+)"),
            "other_allele": Part("MARKER_ID", "^[^_]+_([^/]+)/"),
            "beta": "BETA",
            "allele_count": "AC",
            "n": "NS",
            "cases": "NS.CASE",
            "controls": "NS.CTRL",
        },
    ),
    "raremetal": Format(
        "RAREMETAL",
        ("CHROM", "REF", "ALT", "POOLED_ALT_AF", "EFFECT_SIZE"),
        {**_ALT_REF, "beta": "EFFECT_SIZE", "se": "EFFECT_SIZE_SD|SE", "eaf": "POOLED_ALT_AF"},
    ),
    "rvtests": Format(
        "RVTESTS or RAREMETALWORKER",
        ("CHROM", "POS", "REF", "ALT", "N_INFORMATIVE", "ALT_EFFSIZE"),
        # For a binary trait, the frequencies of everyone, cases and controls share one cell.
        {**_ALT_REF, "beta": "ALT_EFFSIZE", "eaf": ("ALL_AF", Part("AF", "^([^:]+)"))},
    ),
    "metal": Format(
        "METAL",
        ("MarkerName", "Allele1", "Allele2", "Effect|Zscore", "StdErr|Weight"),
        {
            **UNSIGNED,
            "effect_allele": "Allele1",
            "other_allele": "Allele2",
            "beta": "Effect",
            "z": "Zscore",
            "log10_p": "log(P)",
            "eaf": "Freq1",
            "n": f"{UNSIGNED['n']}|Weight",
        },
    ),
    "gwama": Format(
        "GWAMA",
        ("rs_number", "reference_allele", "other_allele", "q_statistic|n_studies"),
        {
            **UNSIGNED,
            **EFFECTS,
            "effect_allele": "reference_allele",
            "other_allele": "other_allele",
            "eaf": "eaf",
        },
    ),
    "fastgwa": _FASTGWA,
    "fastgwa-glmm": replace(
        _FASTGWA,
        title="fastGWA-GLMM",
        signature=(*_FASTGWA.signature, "P_noSPA"),
        flagged={"CONVERGE": ("0",)},
        binary_if="BETA",
        linear_if="",
    ),
    "cojo": Format(
        "GCTA-COJO", ("SNP", "A1", "A2", "freq", "b", "se", "p"), {**_A1_A2, "eaf": "freq"}
    ),
    "ldsc": Format(
        "LDSC",
        ("SNP", "A1", "A2", "Z", "N"),
        {**_A1_A2, "eaf": "FRQ"},
        # With more columns it could as well be MungeSumstats output, where A2 is counted.
        only=("FRQ",),
    ),
    # No header proves this one, so the signature is a column that no file has.
    "mungesumstats": Format(
        "MungeSumstats output",
        ("chosen by name only",),
        {**_A1_A2, "effect_allele": "A2", "other_allele": "A1", "eaf": "FRQ"},
    ),
    "twosamplemr": Format(
        "TwoSampleMR",
        ("SNP", "effect_allele", "other_allele", "beta", "se"),
        {**GENERIC.columns, "id": "SNP|rsid", "trait_id": "id"},
        flagged={"mr_keep": ("FALSE",)},
    ),
    "twosamplemr-exposure": _twosamplemr("exposure"),
    "twosamplemr-outcome": _twosamplemr("outcome"),
}
