"""Files that appear whole or not at all."""

import uuid
from collections.abc import Callable
from pathlib import Path

Content = str | bytes | Callable[[Path], object]
"""What a file holds, or for a large one, a function that writes it to a path."""


def write_whole(path: Path, content: Content, drafts: Path | None = None) -> None:
    """Write a draft and rename it, so that the file is never seen half written.

    Args:
        path: The file. Its folder is made if need be.
        content: What it holds, or a function that writes that to a path.
        drafts: A folder for the draft, on the same disk. By default it lies beside the file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Processes on different machines can have the same id.
    draft = (drafts or path.parent) / f".{path.name}.{uuid.uuid4().hex}.part"
    try:
        if callable(content):
            content(draft)
        else:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
