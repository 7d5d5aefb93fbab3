"""MkDocs hooks for what the manual takes from the project: the README, files, help, citations."""

import inspect
import io
import os
import re
import textwrap
from collections import defaultdict
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from mkdocs.structure.files import File, Files, InclusionLevel

import mendelax
from mendelax.runtime.catalogue import commands_with, registry_with
from mendelax.runtime.parser import build_parser

ROOT = Path(__file__).parents[2]
_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")


def on_files(files: Files, config: Any) -> Files:
    """Make the README the home page, and give a page to each linked file outside docs/."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=_LINK.sub(_from_docs, readme)))
    linked = {
        _outside(file, target)
        for file in files.documentation_pages()
        for target in _LINK.findall(file.content_string)
    }
    for path in sorted(filter(None, linked)):
        page = {"content": _listing(path), "inclusion": InclusionLevel.NOT_IN_NAV}
        files.append(File.generated(config, _listing_name(path), **page))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Point links at those pages, and fill in the generated parts."""

    def redirected(link: re.Match[str]) -> str:
        path = _outside(page.file, link[0])
        return "../" * page.file.src_uri.count("/") + _listing_name(path) if path else link[0]

    parts = {"commands": _commands, "functions": _functions, "citations": _citations}
    markdown = _LINK.sub(redirected, markdown)
    return re.sub(f"<!-- ({'|'.join(parts)}) -->", lambda found: parts[found[1]](), markdown)


def _from_docs(link: re.Match[str]) -> str:
    return link[0].removeprefix("docs/") if link[0].startswith("docs/") else f"../{link[0]}"


def _outside(file: File, target: str) -> Path | None:
    """The file of the project that a link names, if it lies outside docs/."""
    path = ((ROOT / "docs" / file.src_uri).parent / target).resolve()
    return path if path.is_file() and not path.is_relative_to(ROOT / "docs") else None


def _listing_name(path: Path) -> str:
    return f"files/{path.relative_to(ROOT).as_posix().replace('/', '-')}.md"


def _listing(path: Path) -> str:
    language = "python" if path.suffix == ".py" else "text"
    block = f"````{language}\n{path.read_text(encoding='utf-8')}````"
    return f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT)}`\n\n{block}\n"


def _commands() -> str:
    names = commands_with(installed=False).commands
    return "\n".join(f"## {name}\n\n```text\n{_help(name)}```\n" for name in names)


def _functions() -> str:
    """The commands' Python functions get their arguments as they are made, so they are run."""
    names = [*commands_with(installed=False).commands, "fit_many"]
    return "\n".join(_function(name) for name in names)


def _function(name: str) -> str:
    function = getattr(mendelax, name)
    arguments = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in arguments])
    call = textwrap.fill(f"mx.{name}{bare}", 82, subsequent_indent="    ")
    return f"### {name}\n\n```python\n{call}\n```\n\n```text\n{function.__doc__}\n```\n"


def _help(command: str) -> str:
    width = mock.patch.dict(os.environ, COLUMNS="82")
    with width, redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        build_parser().parse_args([command, "--help"])
    return text.getvalue()


def _citations() -> str:
    names = defaultdict(list)
    for name, entry in registry_with().methods.items():
        if declared := getattr(entry.item, "mr", None):
            names[declared.citation or "None: cite mendelax."].append(f"`{name}`")
    rows = (f"| {', '.join(each)} | {citation} |" for citation, each in names.items())
    return "\n".join(["| `--method` | Reference |", "|---|---|", *rows])
