"""Column names that mean the same wherever they appear."""

from mendelax.genetics.formats import Format

# Nothing here depends on which allele is counted, so every format may fall back on it.
UNSIGNED = {
    "id": "rsid|rsids|rs_number|SNP|SNPID|MarkerName|MarkerID|marker|variant_id|variant|ID|cptid",
    "chromosome": "chromosome|chrom|chr|chr_name|hg19chrc|hg18chr|hg19chr|hg38chr|chr_b37|chr_b38",
    "position": "base_pair_location|position|pos|BP|base_pair_position|chr_position|"
    "pos_b37|pos_b38|position_b37|position_b38|pos_hg19|pos_hg38|bp_hg19|bp_hg38",
    "se": "standard_error|SE|StdErr|std_error|sebeta|beta_se|log_odds_se|logOR_se|se_dgc",
    "p": "p_value|pval|P|p_dgc",
    "log10_p": "neg_log_10_p_value|neglog10_pval|neg_log10_p|minus_log10_p|LOG10P|mlog10p|mlogp|"
    "LP|minus_log10_pval|min_log10_pval|pvalue_neg_log10",
    "maf": "MAF|minor_AF|minor_allele_frequency|ImpMAF",
    "n": "N|sample_size|n_total|total_n|n_samples|TotalSampleSize|OBS_CT|n_total_sum|N_INFORMATIVE",
    "effective_n": "Neff|effective_n|n_effective|effective_sample_size",
    "half_effective_n": "NEFFDIV2|Neff_half",
    "cases": "n_cases|n_case|Nca|N_CAS|num_cases|cases",
    "controls": "n_controls|n_control|n_ctrl|Nco|N_CON|num_controls|controls",
    "info": "INFO|info_score|imputation_info|imputation_quality|IMPINFO|imputationInfo",
    "trait": "trait|phenotype|trait_name",
    "units": "units|unit",
}

EFFECTS = {
    "beta": "beta|b|effect|effect_size|log_odds|logOR|lnOR|estimate",
    "odds_ratio": "odds_ratio|OR",
    "hazard_ratio": "hazard_ratio|HR",
    "ci_lower": "ci_lower|lower_ci|L95|OR_95L|beta_95L|OR_lower",
    "ci_upper": "ci_upper|upper_ci|U95|OR_95U|beta_95U|OR_upper",
    "z": "Z|zscore|z_stat|t_stat",
}

# PLINK's interaction and dominance terms.
OTHER_MODELS = {"TEST": "^(ADDx.|DOMDEV|GENO_2DF)"}
# The Catalog's harmoniser exchanges the alleles of these rows, but has not always turned hazards.
EXCHANGED = {"hm_code": ("2", "4", "6", "8", "11", "13")}

# A1, Allele1 and ALT are left out on purpose: each is the effect allele in some files and the
# other allele in others.
GENERIC = Format(
    "a table with common column names",
    signature=(),
    columns={
        **UNSIGNED,
        **EFFECTS,
        "effect_allele": "effect_allele|EA|eff_allele|tested_allele|coded_allele|assessed_allele",
        "other_allele": "other_allele|non_effect_allele|NEA|OA|non_coded_allele|noneff_allele",
        "eaf": "effect_allele_frequency|effect_allele_freq|EAF|EA_freq|coded_allele_freq|freq|FRQ",
    },
    refused=OTHER_MODELS,
    unsigned_hazards=EXCHANGED,
    allele_pairs=(
        ("A1", "A2"),
        ("A1", "A0"),
        ("Allele1", "Allele2"),
        ("Allele1", "Allele0"),
        ("alleleA", "alleleB"),
        ("REF", "ALT"),
        ("ref_allele", "alt_allele"),
        ("reference_allele", "alternate_allele"),
        ("reference_allele", "alternative_allele"),
    ),
    allele_frequencies={
        "A1": "A1_freq|freq_A1|FRQ_A1|AF1|freq1|EAF_A1|A1_AF",
        "A2": "A2_freq|freq_A2|FRQ_A2|AF2|freq2|A2_AF",
        "Allele1": "freq1|freq_Allele1|AF_Allele1|A1_freq",
        "Allele2": "freq2|freq_Allele2|AF_Allele2|A2_freq",
        "ALT": "af_alt|alt_freq|alt_af|AF|POOLED_ALT_AF",
    },
    allele_effects={
        "beta": "effect_{allele}|beta_{allele}|{allele}_effect|{allele}_beta|{allele}_effsize",
        "odds_ratio": "OR_{allele}|{allele}_OR|odds_ratio_{allele}",
    },
)
