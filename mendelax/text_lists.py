"""Lists as users write them, `A,B`, and as messages show them."""

from collections.abc import Collection, Iterable
from itertools import islice


def split_list(given: str | Iterable[object] | None, *, keep_empty: bool = False) -> list[str]:
    """The items of an option that takes several.

    Args:
        given: Text with commas between the items, or the items themselves. Those are never split,
            so a name that holds a comma can be given in a list. None gives no items.
        keep_empty: Keep empty items, for a list in which the place of each matters.

    Returns:
        The items as text, without the blanks around them.
    """
    if given is None:
        return []
    parts = given.split(",") if isinstance(given, str) else given
    items = [str(part).strip() for part in parts]
    return items if keep_empty else [item for item in items if item]


def numbers(text: str) -> list[float]:
    """Numbers with commas between, as the command line takes them."""
    return [float(part) for part in split_list(text, keep_empty=True)]


def listed(names: Collection[object], most: int = 20) -> str:
    """Names for a message, with commas between. Those after the first `most` are only counted."""
    shown = ", ".join(str(name)[:60] for name in islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
