"""What catalogues, biobanks and consortia release."""

from mendelax.genetics.formats import Format, Part
from mendelax.plugins.formats.common import EFFECTS, EXCHANGED, GENERIC, UNSIGNED

_ALT_REF = {**UNSIGNED, "effect_allele": "alt", "other_allele": "ref", "beta": "beta"}
_UNHARMONISED = {"hm_code": ("9", "14", "15", "16", "17", "18")}
_SSF = ("base_pair_location", "effect_allele", "other_allele", "standard_error")
_SSF_COLUMNS = {**GENERIC.columns, "id": "rsid|hm_rsid|variant_id"}


def _alleles_in(column: str) -> dict[str, Part]:
    """For names of the form chromosome, position, reference allele, alternative allele."""
    start = "^[^:_]+[:_][^:_]+[:_]"
    return {
        "other_allele": Part(column, start + "([^:_]+)"),
        "effect_allele": Part(column, start + "[^:_]+[:_]([^:_]+)"),
    }


def _vcf(*fields: str) -> tuple[Part, ...]:
    return tuple(Part("{trait}", field=name) for name in fields)


RELEASES = {
    "gwas-ssf": Format(
        "GWAS-SSF",
        _SSF,
        _SSF_COLUMNS,
        flagged=_UNHARMONISED,
        unsigned_hazards=EXCHANGED,
        chromosome_25="MT",
    ),
    "catalog-harmonised": Format(
        "GWAS Catalog, harmonised",
        (*_SSF, "hm_code", "hm_coordinate_conversion"),
        _SSF_COLUMNS,
        flagged=_UNHARMONISED,
        unsigned_hazards=EXCHANGED,
        build="GRCh38",
        chromosome_25="MT",
    ),
    "catalog-harmonised-old": Format(
        "GWAS Catalog, harmonised, with hm_ columns",
        (
            *("hm_rsid|hm_variant_id", "hm_chrom", "hm_pos", "hm_effect_allele"),
            *("hm_other_allele", "hm_beta|hm_odds_ratio", "p_value|standard_error"),
        ),
        {
            **UNSIGNED,
            "id": "hm_rsid|hm_variant_id|variant_id",
            "chromosome": "hm_chrom",
            "position": "hm_pos",
            "effect_allele": "hm_effect_allele",
            "other_allele": "hm_other_allele",
            "beta": "hm_beta",
            "odds_ratio": "hm_odds_ratio",
            "ci_lower": "hm_ci_lower",
            "ci_upper": "hm_ci_upper",
            "eaf": "hm_effect_allele_frequency",
        },
        flagged=_UNHARMONISED,
        build="GRCh38",
        chromosome_25="MT",
    ),
    "gwas-vcf": Format(
        "GWAS-VCF",
        ("CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"),
        {
            "id": ("ID", Part("INFO", r"RSID=([^;]+)")),
            "chromosome": "CHROM",
            "position": "POS",
            "effect_allele": "ALT",
            "other_allele": "REF",
            "beta": _vcf("ES"),
            "se": _vcf("SE"),
            "z": _vcf("EZ"),
            "log10_p": _vcf("LP"),
            "eaf": _vcf("AF"),
            "n": _vcf("SS", "NS"),
            "cases": _vcf("NC"),
            "info": _vcf("SI"),
        },
        keep={"FILTER": ("PASS",)},
        fields_in="FORMAT",
    ),
    "finngen": Format(
        "FinnGen",
        ("chrom", "pos", "ref", "alt", "rsids", "beta", "sebeta"),
        {**_ALT_REF, "eaf": "af_alt|maf", "maf": ()},
        binary_if="af_alt_cases|maf_cases",
        build="GRCh38",
    ),
    "neale": Format(
        "Neale lab UK Biobank",
        ("variant", "minor_allele", "minor_AF", "n_complete_samples", "beta"),
        {
            **UNSIGNED,
            **_alleles_in("variant"),
            "beta": "beta",
            "z": "tstat",
            "allele_count": "AC",
            "n": "n_complete_samples",
        },
        flagged={"low_confidence_variant": ("TRUE",)},
        binary_if="expected_case_minor_AC",
        linear_if="beta",
        build="GRCh37",
    ),
    "pan-ukb": Format(
        "Pan-UK Biobank",
        (
            *("chr", "pos", "ref", "alt", "beta_{trait}", "se_{trait}"),
            "low_confidence_{trait}|neglog10_pval_{trait}|pval_heterogeneity",
        ),
        {
            **_ALT_REF,
            "beta": "beta_{trait}",
            "se": "se_{trait}",
            "log10_p": "neglog10_pval_{trait}",
            "ln_p": "pval_{trait}",
            "eaf": "af_{trait}|af_controls_{trait}",
        },
        flagged={"low_confidence_{trait}": ("TRUE",)},
        binary_if="af_cases_{trait}",
        build="GRCh37",
    ),
    "giant": Format(
        "GIANT",
        ("Tested_Allele", "Other_Allele", "Freq_Tested_Allele_in_HRS|Freq_Tested_Allele"),
        {**GENERIC.columns, "eaf": "Freq_Tested_Allele_in_HRS|Freq_Tested_Allele"},
    ),
    "giant-hapmap": Format(
        "GIANT, HapMap releases",
        ("Allele1|A1", "Allele2|A2", "FreqAllele1HapMapCEU|Freq1.Hapmap"),
        {
            **UNSIGNED,
            **EFFECTS,
            "effect_allele": "Allele1|A1",
            "other_allele": "Allele2|A2",
            "eaf": "FreqAllele1HapMapCEU|Freq1.Hapmap",
        },
    ),
    "daner": Format(
        "PGC daner",
        ("SNP", "A1", "A2", "FRQ_A_{cases}", "FRQ_U_{controls}", "OR|BETA"),
        {
            **UNSIGNED,
            **EFFECTS,
            "effect_allele": "A1",
            "other_allele": "A2",
            "eaf": "FRQ_U_{controls}",
        },
    ),
    "pgc-vcf": Format(
        "PGC, VCF-like",
        ("CHROM", "POS", "ID", "A1|EA", "A2|NEA", "FCAS", "FCON", "BETA"),
        {
            **UNSIGNED,
            "effect_allele": "A1|EA",
            "other_allele": "A2|NEA",
            "beta": "BETA",
            "eaf": "FCON",
        },
        binary_if="FCAS",
    ),
    "ckdgen": Format(
        "CKDGen",
        ("Chr", "Pos_b37", "RSID", "Allele1", "Allele2", "Freq1", "Effect", "StdErr"),
        {
            **UNSIGNED,
            "effect_allele": "Allele1",
            "other_allele": "Allele2",
            "beta": "Effect",
            "eaf": "Freq1",
        },
    ),
    # ImpMAF is the rarer allele's frequency, which need not be the effect allele's.
    "decode": Format(
        "deCODE",
        ("Chrom", "Pos", "Name", "rsids", "effectAllele", "otherAllele", "Beta", "Pval"),
        {**GENERIC.columns, "id": "rsids|Name"},
        build="GRCh38",
    ),
    "eqtlgen": Format(
        "eQTLGen",
        ("SNP", "AssessedAllele", "OtherAllele", "Zscore", "NrSamples"),
        {
            **GENERIC.columns,
            "chromosome": "SNPChr",
            "position": "SNPPos",
            "n": "NrSamples",
            "trait": "GeneSymbol",
            "trait_id": "Gene",
        },
        build="GRCh37",
    ),
    "gtex": Format(
        "GTEx",
        ("variant_id", "pval_nominal", "slope", "slope_se"),
        {
            **_alleles_in("variant_id"),
            "id": "rs_id_dbSNP151_GRCh38p7|rsid|variant_id",
            "beta": "slope",
            "se": "slope_se",
            "p": "pval_nominal",
            "eaf": "af",
            "maf": "maf",
            "trait_id": "phenotype_id|gene_id",
        },
    ),
    "eqtl-catalogue": Format(
        "eQTL Catalogue",
        ("molecular_trait_id", "variant", "ref", "alt", "beta", "pvalue"),
        {
            **_ALT_REF,
            "allele_count": "ac",
            "allele_number": "an",
            "info": "r2",
            "trait_id": "molecular_trait_id",
        },
        build="GRCh38",
    ),
}
