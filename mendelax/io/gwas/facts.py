"""What a study says about itself outside its rows: VCF header lines and GWAS-SSF's YAML file."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from mendelax.errors import InputError
from mendelax.io.sources import Table

_BUILDS = {
    "GRCh38": "grch38|hg38|b38|38",
    "GRCh37": "grch37|hg19|b37|hs37d5|37",
    "NCBI36": "ncbi36|grch36|hg18|b36|36",
}


@dataclass(frozen=True)
class Facts:
    """Each is None, or False, if the study does not say."""

    build: str | None = None
    zero_based: bool = False
    binary: bool = False
    n: float | None = None
    cases: float | None = None
    controls: float | None = None


def genome_build(text: str) -> str | None:
    """The build that a name such as `hg19` or `HG19/GRCh37` stands for."""
    for build, names in _BUILDS.items():
        if re.search(rf"(?<![a-z\d])({names})(?![a-z\d])", text.lower()):
            return build
    return None


def header_build(lines: tuple[str, ...] | list[str]) -> str | None:
    """The build named by a VCF's contig lines, or by the PGC's line for it."""
    named = re.search(
        r"^##(?:contig=.*assembly|genomeReference)=([^,>\n]+)", "\n".join(lines), re.MULTILINE
    )
    return genome_build(named[1]) if named else None


def stated_facts(table: Table, column_set: str | None) -> Facts:
    if table.path and (sidecar := Path(f"{table.path}-meta.yaml")).is_file():
        return _from_yaml(sidecar)
    lines = table.layout.preamble if table.layout else ()
    for line in lines:
        if line.lower().startswith(("##sample=", "##trait=")):
            fields = dict(re.findall(r'(\w+)=("[^"]*"|[^,<>]*)(?=[,>])', line))
            fields = {key: value.strip('"') for key, value in fields.items()}
            if fields.get("ID") == column_set:
                kind = fields.get("StudyType", fields.get("Type", ""))
                return Facts(
                    build=header_build(lines),
                    binary=kind.lower() in ("casecontrol", "binary"),
                    n=_count(fields.get("TotalSamples")),
                    cases=_count(fields.get("TotalCases")),
                    controls=_count(fields.get("TotalControls")),
                )
    return Facts(build=header_build(lines))


def _from_yaml(path: Path) -> Facts:
    try:
        stated = yaml.safe_load(path.read_bytes()) or {}
        samples = stated.get("samples") or []

        def total(key: str) -> float | None:
            return sum(_count(sample.get(key)) or 0 for sample in samples) or None

        return Facts(
            build=genome_build(str(stated.get("genome_assembly"))),
            zero_based=str(stated.get("coordinate_system")).startswith("0"),
            binary=any(sample.get("case_control_study") is True for sample in samples),
            n=total("sample_size"),
            cases=total("case_count"),
            controls=total("control_count"),
        )
    except (yaml.YAMLError, OSError, AttributeError, TypeError):
        raise InputError(
            f"{path} is not GWAS-SSF metadata that can be read. Download it again, or remove it."
        ) from None


def _count(value: object) -> float | None:
    try:
        count = float(str(value))
    except ValueError:
        return None
    return count if count > 0 else None
