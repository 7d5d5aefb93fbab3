"""Whether a column says which trait a row is of, or only describes the row's variant.

Rows of several traits that are taken for one give a wrong estimate, so every column of text that a
reader has no use for is judged: by its name where that is plain, and otherwise by what it holds.
"""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import Enum, auto

import polars as pl
from scipy.special import chdtrc

from mendelax.errors import InputError
from mendelax.genetics.formats import Part, column_key
from mendelax.io.cells import MISSING, decimal_mark, label, looks_numeric
from mendelax.io.gwas.reading import Facts, Hints, Reading
from mendelax.io.gwas.rows import TRAIT_ROLES, Decoder
from mendelax.io.sources import Table
from mendelax.text_lists import listed

# The names are matched as `column_key` gives them.
_TRAIT_NAMES = (
    *("trait", "traitname", "phenotype", "protein", "proteinid", "proteinname", "aptamer", "seqid"),
    *("assay", "analyte", "metabolite", "probe", "probeid", "moleculartraitid", "phenotypeid"),
    *("traitid", "pheno", "phenocode", "exposure", "outcome", "disease", "endpoint"),
)
_GENE_NAMES = ("geneid", "gene", "genename", "genesymbol")
_LIKE_A_GENE = re.compile("gene(?!t)|symbol|hgnc|ensembl|transcript")
_LIKE_A_TRAIT = re.compile(
    "trait|pheno|protein(?!change|pos)|uniprot|^(exposure|outcome)|target|biomarker|^cpg(id|site)?$"
    "|metabolit|analyte|riskfactor|cytokine|taxon|taxa"
)
_LIKE_AN_ANNOTATION = re.compile(
    "^near|nearest|closest|mapped(?!trait)|candidate|locus|loci|region|band|block|chunk|signal"
    "|consequence|annot|^func|functional|impact|^(variant|snp|bio|gene)(type|class)$|imput|novel"
    "|genotyped|^(tier|stage|phase)$|known|status|note|comment|remark|source|origin$|reference"
    "|author|pmid|citation|^unit|build|array|platform|associated|^other|previous|pleiotrop"
)
_NEVER_TRAITS = re.compile(
    "allele|^(ref|alt|n?ea|oa|major|minor|fate|reason)$|^(target)?a[012]$|snp$|rsid|^chr(om.*)?$"
    "|strand|direction|proxy"
)
_LIKE_A_CODE = re.compile("(?<!^hm)code$|(field|feature|entrez|study)(id)?$")
# These follow the variants' effects, or their places, in the results of one trait too.
_GOES_WITH_EFFECTS = re.compile(
    "^chr|near|locus|loci|^region|band|block|sign|clust|outl|valid|pleiotrop|steiger|concord|flip"
)
_FLAG_VALUES = r"(?i)^([-+?0]+|-?1|true|false|yes|no|[ynt]|(in)?valid|outlier)$"
_ANNOTATION_VALUES = (
    r"(?i)^([-+?0]+|true|false|yes|no|[ynft]|pass|fail|ok|add|additive|(chr)?(\d\d?|[xy]|mt?)"
    r"|(chr)?(\d\d?|[xy])[pq][\d.]+|snp|snv|indel|ins(ertion)?|del(etion)?|cis|trans|known|novel|new"
    r"|lead|primary|secondary|discovery|replication|common|rare|low|moderate|high|modifier"
    r"|.*(intron|exon|genic|stream|utr|sense|synonymous|splic|coding|_variant|imputed|typed).*)$"
)
_LONGEST_ANNOTATED_RUN = 500
_NEIGHBOURS_WITHIN = 1_000_000
_STRONG_Z = 4
_FEWEST_FOR_AN_EFFECT = 3
_EFFECTS_DIFFER = 1e-6


class Holds(Enum):
    """What a column was judged to hold."""

    TRAITS = auto()
    PERHAPS_TRAITS = auto()
    GENES = auto()
    """Names of genes that seem to say only where each variant lies."""


def possible_trait_columns(cells: pl.DataFrame, used: Collection[str]) -> list[str]:
    """The columns outside `used` that hold names, the likeliest to name traits first."""
    order = {key: place for place, key in enumerate((*_TRAIT_NAMES, *_GENE_NAMES))}
    names = [name for name in cells.columns if name not in used and _holds_names(cells[name])]
    return sorted(names, key=lambda name: order.get(_key(name), len(order)))


def judge_column(column: pl.Series, rows: pl.DataFrame, asked: str | None = None) -> Holds | None:
    """Judge one of the `possible_trait_columns`.

    Args:
        column: Its cells.
        rows: For the same rows, `variant`, `chromosome`, `position`, `z`, and a `group` of the rows
            that would be analysed together without this column.
        asked: The trait that the user asked for.

    Returns:
        None for an annotation, or a column that splits no group.
    """
    key = _key(column.name)
    rows = rows.with_columns(label=label(pl.lit(column)))
    gaps, is_annotation = rows["label"].null_count(), bool(_LIKE_AN_ANNOTATION.search(key))
    complete = gaps <= max(1, len(rows) // 5) and gaps < len(rows)
    if asked and not is_annotation and asked in rows["label"]:
        return Holds.TRAITS
    named = rows.drop_nulls("label").filter(pl.col("label").n_unique().over("group") > 1)
    if named.is_empty():
        return None
    if key in _TRAIT_NAMES and 2 * gaps <= len(rows):
        return Holds.TRAITS
    repeats = _share_told_apart(named)
    if repeats and complete and key in _GENE_NAMES:
        return Holds.TRAITS
    if repeats >= 0.2 and 2 * named["label"].n_unique() <= len(named):
        return Holds.PERHAPS_TRAITS if is_annotation else Holds.TRAITS
    if is_annotation:
        return None
    is_gene = bool(_LIKE_A_GENE.search(key))
    # Beside several named traits, a column such as `mapped_trait` describes the variants.
    by_name = not is_gene and rows["group"].n_unique() == 1
    suggestive = key in _TRAIT_NAMES or (by_name and bool(_LIKE_A_TRAIT.search(key)))
    if not complete:
        # Merged cells of a spreadsheet have their text in the first row only.
        merged = rows["label"][0] is not None and named["label"].is_unique().all()
        plausible = suggestive or (not is_gene and _heads_lists(rows))
        return Holds.PERHAPS_TRAITS if merged and plausible else None
    if suggestive or (_comes_in_runs(named) and not _follows_the_genome(named, is_gene)):
        return Holds.PERHAPS_TRAITS
    if key in _GENE_NAMES and _span_chromosomes(named):
        return Holds.PERHAPS_TRAITS
    return Holds.GENES if key in _GENE_NAMES and not gaps else None


def splits_the_effects(column: pl.Series, rows: pl.DataFrame) -> bool:
    """Whether the variants' estimates differ between a column's labels far more than within them.

    Args:
        column: Its cells, of any kind and in any order.
        rows: For the same rows, the Wald `ratio`, its `weight`, and the `group` analysed together.
    """
    key, labels = _key(column.name), column.cast(pl.String).str.strip_chars()
    values = labels.drop_nulls().unique()
    if not 1 < len(values) <= len(rows) // _FEWEST_FOR_AN_EFFECT:
        return False
    if any(names.search(key) for names in (_NEVER_TRAITS, _LIKE_A_GENE, _GOES_WITH_EFFECTS)):
        return False
    if values.str.contains(_FLAG_VALUES).all() or values.str.contains(r"^-?\d*[.,]\d+").any():
        return False
    ratio, weight, size = pl.col("ratio"), pl.col("weight"), pl.col("len")
    rows = rows.with_columns(label=labels).drop_nulls().filter((ratio * weight).is_finite())
    # Medians, so that one outlier does not set its label apart. Their variance is π/2 times larger.
    by_label = rows.group_by("group", "label").agg(
        pl.len(),
        ratio.median(),
        weight=weight.median() * pl.len() / 1.57,
        within=(weight * (ratio - ratio.median()) ** 2).sum(),
    )
    spread = (pl.col("within").sum() / (size - 1).sum()).clip(1)
    between = (weight * (ratio - (ratio * weight).sum() / weight.sum()) ** 2).sum()
    tests = by_label.filter(size >= _FEWEST_FOR_AN_EFFECT).group_by("group")
    total = tests.agg(degrees=pl.len() - 1, q=between / spread).select("degrees", "q").sum()
    return bool(total["degrees"][0] and chdtrc(*total.row(0)) < _EFFECTS_DIFFER)


def question_about(source: str, column: pl.Series, option: str) -> str:
    """Asks whether a column names traits. `option` is the one that gives columns their roles."""
    labels = column.drop_nulls().unique(maintain_order=True).to_list()
    filled = "name the trait on every row and " if 2 * column.null_count() >= len(column) else ""
    return (
        f"{source}: does the column {column.name!r} ({listed(labels, 3)}) name each row's trait? "
        f"If so, {filled}give {option} trait={shlex.quote(column.name)}. Give {option} trait= if "
        "all rows are of one trait."
    )


def with_trait_column(
    table: Table, reading: Reading, hints: Hints, of_genes: bool = False
) -> tuple[Reading, str | None]:
    """Find the traits of a GWAS file in a column that its format did not foresee.

    Args:
        table, reading, hints: The file, how it is read so far, and what the user said of it.
        of_genes: Its traits are known to be genes.

    Returns:
        The reading, with any such column. If there is none, but the file lists strong variants
        with a gene for each, also the question whether those are its traits.

    Raises:
        InputError: A column may hold traits, or the file has tables under several titles.
    """
    table.check_no_subheadings()
    reading, question = _find_trait_column(table, reading, hints, of_genes)
    _check_subgroups(table, reading, hints)
    return reading, question


def _find_trait_column(
    table: Table, reading: Reading, hints: Hints, of_genes: bool
) -> tuple[Reading, str | None]:
    option, rows, question = hints.option("columns"), None, None
    for name in _possible_in_file(table, reading, hints):
        key, column = _key(name), table.sample()[name]
        traits = replace(reading, sources=reading.sources | {"trait": (Part(name),)})
        if column.n_unique() == 1:
            # Other traits may follow one that fills the start of a long file.
            if key in (*_TRAIT_NAMES, *_GENE_NAMES) and len(column) >= _LONGEST_ANNOTATED_RUN:
                return traits, None
            continue
        rows = _variants(table, reading) if rows is None else rows
        holds = judge_column(column, rows, hints.trait)
        if holds is Holds.TRAITS or (holds and of_genes and key in _GENE_NAMES):
            return traits, None
        if holds is Holds.PERHAPS_TRAITS:
            raise InputError(question_about(table.name, column, option), "trait-column")
        if holds is Holds.GENES and _are_mostly_strong(rows):
            question = question or question_about(table.name, column, option)
    return reading, question


def _check_subgroups(table: Table, reading: Reading, hints: Hints) -> None:
    """Ask about a column that divides the traits named already, as a tissue or ancestry does."""
    traits = list(dict.fromkeys(reading.columns(TRAIT_ROLES)))
    if not traits or "trait_id" in hints.columns:
        return
    for name in _unused_names(table, reading):
        sample = table.sample()
        if sample.n_unique([*traits, name]) == sample.n_unique(traits):
            continue
        group = sample.select(pl.struct(traits).rank("dense")).to_series()
        holds = judge_column(sample[name], _variants(table, reading).with_columns(group=group))
        # The traits have names, so genes that repeat no variant say only where the variants lie.
        if holds is Holds.TRAITS or (holds and not _LIKE_A_GENE.search(_key(name))):
            labels = listed(sample[name].drop_nulls().unique(maintain_order=True).to_list(), 3)
            option, roles = hints.option("columns"), f"trait={traits[0]},trait_id={name}"
            raise InputError(
                f"{table.name}: does the column {name!r} ({labels}) tell apart several sets of "
                f"results for one {traits[0]!r}? If so, give {option} {shlex.quote(roles)}, or "
                f"a file for each. If not, give {option} trait_id=.",
                "trait-column",
            )


def check_later_rows(table: Table, reading: Reading, hints: Hints, later: pl.DataFrame) -> None:
    """Ask about a column that has one label at the start of a file, and another in `later` rows."""
    sample = table.sample()
    for name in _possible_in_file(table, reading, hints):
        if sample[name].n_unique() == 1 and not _LIKE_AN_ANNOTATION.search(_key(name)):
            labels = pl.select(
                label(pl.lit(pl.concat([sample[name][:1], later[name]])))
            ).to_series()
            labels = labels.drop_nulls().alias(name)
            if 1 < len(labels.rle()) == labels.n_unique():
                question = question_about(table.name, labels, hints.option("columns"))
                raise InputError(question, "trait-column")


def _possible_in_file(table: Table, reading: Reading, hints: Hints) -> Sequence[str]:
    if reading.column_set or reading.columns(TRAIT_ROLES) or "trait" in hints.columns:
        return []
    return _unused_names(table, reading)


def _unused_names(table: Table, reading: Reading) -> list[str]:
    used = {*reading.columns(reading.sources), *reading.keep, *reading.flagged}
    # A screen opens thousands of files for their headers alone, and most have no spare column.
    return possible_trait_columns(table.sample(), used) if set(table.names) - used else []


def _variants(table: Table, reading: Reading) -> pl.DataFrame:
    sample = table.sample()
    decoder = Decoder(table.name, reading, Facts(), decimal_mark(sample))
    alleles = "effect_allele", "other_allele"
    variant = pl.concat_str(
        "variant", pl.min_horizontal(alleles), pl.max_horizontal(alleles).fill_null("")
    )
    z = pl.when(decoder.eligible(sample)).then(pl.coalesce("z", "beta"))
    return decoder.standard(sample).select("chromosome", "position", variant=variant, z=z, group=0)


def _key(name: str) -> str:
    """TwoSampleMR ends every column's name with its side."""
    return re.sub("(?<=...)(exposure|outcome)$", "", column_key(name))


def _holds_names(column: pl.Series) -> bool:
    key = _key(column.name)
    if key in _TRAIT_NAMES or key in _GENE_NAMES:
        return column.count() > 0
    if _LIKE_A_CODE.search(key) or _LIKE_A_TRAIT.fullmatch(key.removesuffix("id")):
        # Under such a name, numbers are names too.
        return column.count() > 0
    if _NEVER_TRAITS.search(key) or column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return False
    cells = column.drop_nulls().head(50)
    first = next((cell for cell in cells if cell.lower() not in MISSING), None)
    if first is None or looks_numeric(first.lstrip("<>≤ ")):
        return False
    values = column.drop_nulls().unique().cast(pl.String)
    return 5 * values.str.contains(_ANNOTATION_VALUES).sum() < 4 * len(values)


def _share_told_apart(rows: pl.DataFrame) -> float:
    """The share of rows whose variant comes again, with another effect and another label."""
    measured = rows.drop_nulls(["variant", "z"])
    if not measured["variant"].is_duplicated().any():
        return 0.0
    counts = measured.group_by("group", "variant").agg(
        pl.len(), pl.col("label").n_unique(), pl.col("z").abs().n_unique()
    )
    return int(counts.filter(pl.col("label") > 1, pl.col("z") > 1)["len"].sum()) / len(rows)


def _comes_in_runs(rows: pl.DataFrame) -> bool:
    """Whether labels have several rows each, and those lie together more than by chance."""
    labels = rows.sort("group", maintain_order=True).select(pl.struct("group", "label")).to_series()
    distinct, runs = labels.n_unique(), len(labels.rle())
    same_label = pl.len().over("group", "label") / pl.len().over("group")
    by_chance = len(rows) - rows.select(same_label.sum()).item()
    return 2 * distinct <= len(rows) and runs <= max(distinct, by_chance / 4)


def _heads_lists(rows: pl.DataFrame) -> bool:
    """Whether each filled cell is followed by several empty ones, and is short like a name."""
    sizes = rows.group_by(pl.col("label").forward_fill()).len()
    short = sizes["label"].str.len_chars() <= 40
    return bool(((sizes["len"] >= _FEWEST_FOR_AN_EFFECT) & short).all())


def _follows_the_genome(rows: pl.DataFrame, is_gene: bool) -> bool:
    """Whether runs are stretches of one study's chromosomes, not each a study of its own."""
    runs = rows.group_by(pl.col("label").rle_id(), maintain_order=True).agg(
        pl.col("chromosome").first(),
        local=pl.col("chromosome").n_unique() == 1,
        start=pl.col("position").min(),
        end=pl.col("position").max(),
    )
    # Whole results around each of many genes would overlap, and so repeat some variants.
    if is_gene and len(runs) >= 8 and not _are_mostly_strong(rows):
        return 2 * runs["local"].sum() > len(runs)
    gap = pl.col("start").shift(-1) - pl.col("end")
    same = pl.col("chromosome").eq_missing(pl.col("chromosome").shift(-1))
    adjoining = len(runs.filter("local", same, gap.is_between(0, _NEIGHBOURS_WITHIN)))
    return adjoining >= max(1 if is_gene else 5, len(runs) / 4)


def _span_chromosomes(rows: pl.DataFrame) -> bool:
    """Whether most rows have a gene that is on other chromosomes too, as no nearest gene is."""
    spread = pl.col("chromosome").n_unique().over("label") > 1
    return 2 * len(rows.filter(spread, ~pl.col("label").str.contains(_ANNOTATION_VALUES))) > len(
        rows
    )


def _are_mostly_strong(rows: pl.DataFrame) -> bool:
    return 2 * (rows["z"].abs() > _STRONG_Z).sum() > len(rows)
