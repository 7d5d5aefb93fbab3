"""The main job, on generated data with a known answer."""

import tempfile
from pathlib import Path
from typing import Any

from mendelax.findings import log
from mendelax.kernel.files import write_whole
from mendelax.plugins.mr.analysis import mr
from mendelax.plugins.mr.example import write_example
from mendelax.plugins.mr.result import MRResult


def demo(*, out: str | Path | None = "mendelax-demo", **options: Any) -> MRResult:
    """Generate two GWAS files and an LD panel, and analyse them. Takes the options of `mr`.

    The results, the report and, under `inputs`, the generated files are written to `out`.
    """
    with tempfile.TemporaryDirectory(prefix="mendelax-") as scratch:
        example = write_example(Path(scratch))
        files: dict[str, Any] = {
            "exposure": example.exposure,
            "outcome": example.outcome,
            "ld_panel": example.panel,
        }
        result = mr(out=out, **(files | options))
        if out is not None:
            _keep_inputs(Path(scratch), Path(out) / "inputs")
    log.info(
        f"The true effect is {example.effect} (log odds per SD). A fifth of the variants also act "
        "on the outcome directly, which biases IVW."
    )
    if out is not None:
        log.info(f"Open {Path(out) / 'report.html'}.")
    return result


def _keep_inputs(generated: Path, folder: Path) -> None:
    for path in generated.iterdir():
        if not (folder / path.name).exists():
            write_whole(folder / path.name, path.read_bytes())
