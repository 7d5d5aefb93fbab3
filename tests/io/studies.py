"""Invented studies, and writers that put one in each format by that format's own conventions."""

import gzip

import numpy as np
import polars as pl
from scipy import stats

from mendelax.io.gwas.options import GwasOptions
from mendelax.io.selection.prepare import prepare
from mendelax.plugins.formats import mendelax_formats

FORMATS = mendelax_formats()
COMPLEMENT = dict(zip("ACGT", "TGCA", strict=True))
N = 100_000


def run(exposure, outcome, **options):
    exposures = exposure if isinstance(exposure, list) else [exposure]
    return prepare(exposures, outcome, GwasOptions(**options), FORMATS)


def codes(holder, severity=None):
    """Those of the findings that are not routine."""
    found = [each for each in holder.findings if not each.routine]
    return [each.code for each in found if severity in (None, each.severity)]


def study_pair(seed=0, size=24):
    """An exposure and an outcome on the same alleles, with strong variants far apart."""
    random = np.random.default_rng(seed)
    alleles = random.choice(["AG", "CT", "GA", "AC", "TG", "AT", "GC"], size)
    eaf = np.round(random.uniform(0.1, 0.35, size) + 0.55 * random.integers(2, size=size), 3)
    z = random.choice([-1, 1], size) * random.uniform(7, 20, size)
    variants = pl.DataFrame(
        {
            "rsid": [f"rs{101 + k}" for k in range(size)],
            "chromosome": np.arange(size) % 22 + 1,
            "position": 1_000_123 + 20_000_000 * (np.arange(size) // 22),
            "effect_allele": [pair[0] for pair in alleles],
            "other_allele": [pair[1] for pair in alleles],
            "eaf": eaf,
            "n": N,
        }
    )
    return with_z(variants, z), with_z(variants, 0.3 * z + random.normal(size=size))


def with_z(variants, z):
    eaf = variants["eaf"].to_numpy()
    se = (2 * eaf * (1 - eaf) * (N + z**2)) ** -0.5
    return variants.with_columns(beta=z * se, se=se, p=2 * stats.norm.sf(np.abs(z)))


def disguised(study, seed):
    """The same results with rows shuffled, some alleles swapped and some strands flipped."""
    random = np.random.default_rng(seed)
    swap, flip = (pl.lit(random.random(len(study)) < 0.5) for _ in range(2))
    swapped = study.with_columns(
        effect_allele=pl.when(swap).then("other_allele").otherwise("effect_allele"),
        other_allele=pl.when(swap).then("effect_allele").otherwise("other_allele"),
        beta=pl.when(swap).then(-pl.col("beta")).otherwise("beta"),
        eaf=pl.when(swap).then(1 - pl.col("eaf")).otherwise("eaf"),
    )
    alleles = pl.col("effect_allele", "other_allele")
    flipped = swapped.with_columns(
        pl.when(flip).then(alleles.replace(COMPLEMENT)).otherwise(alleles)
    )
    return flipped.sample(fraction=1, shuffle=True, seed=seed)


def ratios(prepared, pair=0, exposure=0):
    """Wald ratios by variant, which do not depend on the allele counted."""
    one = prepared.pairs[pair]
    return dict(zip(one.variants, one.by / one.bx[:, exposure], strict=True))


def true_ratios(exposure, outcome):
    return dict(zip(exposure["rsid"], outcome["beta"] / exposure["beta"], strict=True))


_EA, _OA, _F, _B, _P = (pl.col(c) for c in ("effect_allele", "other_allele", "eaf", "beta", "p"))
_PLACE = [pl.col("chromosome"), pl.col("position"), _OA, _EA]
_VALUES = {
    "id": pl.col("rsid"),
    "chr": pl.col("chromosome"),
    "pos": pl.col("position"),
    "ea": _EA,
    "oa": _OA,
    "ea_lower": _EA.str.to_lowercase(),
    "oa_lower": _OA.str.to_lowercase(),
    "first": pl.min_horizontal(_EA, _OA),
    "last": pl.max_horizontal(_EA, _OA),
    "minor": pl.when(_F < 0.5).then(_EA).otherwise(_OA),
    "f": _F,
    "1-f": 1 - _F,
    "maf": pl.min_horizontal(_F, 1 - _F),
    "ac": 2 * N * _F,
    "an": pl.lit(2 * N),
    "b": _B,
    "-b": -_B,
    "or": _B.exp(),
    "l95": (_B - stats.norm.isf(0.025) * pl.col("se")).exp(),
    "u95": (_B + stats.norm.isf(0.025) * pl.col("se")).exp(),
    "se": pl.col("se"),
    "z": _B / pl.col("se"),
    "p": _P,
    "lp": -_P.log10(),
    "log10p": _P.log10(),
    "lnp": _P.log(),
    "n": pl.col("n"),
    "colons": pl.concat_str(_PLACE, separator=":"),
    "gtex": pl.format("chr{}_{}_{}_{}_b38", *_PLACE),
    "epacts": pl.format("{}:{}_{}/{}_{}", *_PLACE, "rsid"),
    "packed": pl.concat_str(_B, "se", -_P.log10(), _F, separator=":"),
}

# Each word is a column's name and, after "=", a key of _VALUES or a constant.
LAYOUTS = {
    "gwas-ssf": "chromosome=chr base_pair_location=pos effect_allele=ea other_allele=oa beta=b "
    "standard_error=se effect_allele_frequency=f neg_log_10_p_value=lp rsid=id",
    "gwas-ssf/interval": "chromosome=chr base_pair_location=pos effect_allele=ea other_allele=oa "
    "odds_ratio=or standard_error=#NA effect_allele_frequency=f p_value=p ci_upper=u95 "
    "ci_lower=l95",
    "catalog-harmonised-old": "hm_rsid=id hm_chrom=chr hm_pos=pos hm_other_allele=oa "
    "hm_effect_allele=ea hm_beta=b hm_odds_ratio=NA hm_effect_allele_frequency=f hm_code=11 "
    "base_pair_location=7 effect_allele=oa other_allele=ea effect_allele_frequency=1-f p_value=p "
    "beta=-b standard_error=se",
    "gwas-vcf": "#CHROM=chr POS=pos ID=id REF=oa ALT=ea QUAL=. FILTER=PASS INFO=. "
    "FORMAT=ES:SE:LP:AF study=packed",
    "plink1-assoc": "CHR=chr SNP=id BP=pos A1=ea F_A=f F_U=f A2=oa CHISQ=1 P=p OR=or",
    "plink1-regression": "CHR=chr SNP=id BP=pos A1=ea TEST=ADD NMISS=n BETA=b STAT=z P=p A2=oa "
    "FRQ=f",
    "plink2": "#CHROM=chr POS=pos ID=id REF=first ALT=last A1=ea A1_FREQ=f TEST=ADD OBS_CT=n "
    "OR=or LOG(OR)_SE=se Z_STAT=z LOG10_P=lp",
    "regenie": "CHROM=chr GENPOS=pos ID=id ALLELE0=oa ALLELE1=ea A1FREQ=f N=n TEST=ADD BETA=b "
    "SE=se LOG10P=lp EXTRA=NA",
    "saige": "CHR=chr POS=pos MarkerID=id Allele1=oa Allele2=ea AF_Allele2=f BETA=b SE=se Tstat=1 "
    "p.value=p N=n",
    "bolt-lmm": "SNP=id CHR=chr BP=pos GENPOS=0.4 ALLELE1=ea ALLELE0=oa A1FREQ=f P_LINREG=0.5 "
    "BETA=b SE=se P_BOLT_LMM_INF=p",
    "metal": "MarkerName=id Allele1=ea_lower Allele2=oa_lower Freq1=f Effect=b StdErr=se "
    "log(P)=log10p Direction=+-",
    "metal/z": "MarkerName=id Allele1=ea_lower Allele2=oa_lower Freq1=f Weight=n Zscore=z "
    "P-value=p",
    "gwama": "rs_number=id reference_allele=ea other_allele=oa eaf=f beta=b se=se p-value=p "
    "n_studies=3",
    "fastgwa": "CHR=chr SNP=id POS=pos A1=ea A2=oa N=n AF1=f BETA=b SE=se P=p",
    "cojo": "SNP=id A1=ea A2=oa freq=f b=b se=se p=p N=n",
    "ldsc": "SNP=id A1=ea A2=oa Z=z N=n FRQ=f",
    "finngen": "#chrom=chr pos=pos ref=oa alt=ea rsids=id pval=p beta=b sebeta=se maf=f",
    "neale": "variant=colons minor_allele=minor minor_AF=maf low_confidence_variant=false "
    "n_complete_samples=n AC=ac beta=b se=se tstat=z pval=p",
    "pan-ukb": "chr=chr pos=pos ref=oa alt=ea af_EUR=f beta_EUR=b se_EUR=se pval_EUR=lnp "
    "low_confidence_EUR=false",
    "giant": "CHR=chr POS=pos SNP=id Tested_Allele=ea Other_Allele=oa Freq_Tested_Allele_in_HRS=f "
    "BETA=b SE=se P=p N=n",
    "giant-hapmap": "MarkerName=id Allele1=ea Allele2=oa FreqAllele1HapMapCEU=f b=b se=se p=p N=n",
    "daner": "CHR=chr SNP=id BP=pos A1=ea A2=oa FRQ_A_500=f FRQ_U_900=f INFO=1 OR=or SE=se P=p",
    "eqtlgen": "Pvalue=p SNP=id SNPChr=chr SNPPos=pos AssessedAllele=ea OtherAllele=oa Zscore=z "
    "Gene=ENSG1 NrSamples=n EAF=f",
    "gtex": "gene_id=ENSG1 variant_id=gtex af=f pval_nominal=p slope=b slope_se=se",
    "eqtl-catalogue": "variant=gtex molecular_trait_id=ENSG1 pvalue=p maf=maf beta=b se=se an=an "
    "ac=ac chromosome=chr position=pos ref=oa alt=ea rsid=id",
    "twosamplemr-outcome": "SNP=id beta.outcome=b se.outcome=se eaf.outcome=f "
    "effect_allele.outcome=ea other_allele.outcome=oa outcome=CHD mr_keep.outcome=TRUE",
    "epacts": "#CHROM=chr BEG=pos END=pos MARKER_ID=epacts NS=n AC=ac MAF=maf PVALUE=p BETA=b "
    "SEBETA=se",
    "raremetal": "#CHROM=chr POS=pos REF=oa ALT=ea N=n POOLED_ALT_AF=f DIRECTION_BY_STUDY=+- "
    "EFFECT_SIZE=b EFFECT_SIZE_SD=se H2=0.1 PVALUE=p",
    "rvtests": "CHROM=chr POS=pos REF=oa ALT=ea N_INFORMATIVE=n AF=f ALT_EFFSIZE=b PVALUE=p",
    "pgc-vcf": "#CHROM=chr ID=id POS=pos A1=ea A2=oa FCAS=maf FCON=f IMPINFO=1 BETA=b SE=se PVAL=p "
    "NCAS=500000 NCON=900000 NEFFDIV2=640000",
    "ckdgen": "Chr=chr Pos_b37=pos RSID=id Allele1=ea_lower Allele2=oa_lower Freq1=f Effect=b "
    "StdErr=se P-value=p n_total_sum=n",
    "decode": "Chrom=chr Pos=pos Name=colons rsids=id effectAllele=ea otherAllele=oa Beta=b Pval=p "
    "minus_log10_pval=lp SE=se N=n ImpMAF=maf effectAlleleFreq=f",
    "generic/named": "SNP=id CHR=chr BP=pos A1=oa A2=ea FREQ_A1=1-f BETA_A2=b SE=se P=p",
    "generic": "marker=id chr=chr bp=pos EA=ea NEA=oa EAF=f effect=b StdErr=se pval=p",
}


def laid_out(study, layout):
    words = (word.split("=") for word in LAYOUTS.get(layout, layout).split())
    return study.select(_VALUES.get(value, pl.lit(value)).alias(name) for name, value in words)


def save(frame, path, separator="\t"):
    text = frame.write_csv(separator=separator, null_value="NA").encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path
