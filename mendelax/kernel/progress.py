"""Progress bars, which show only on a terminal and only once a job has proved slow."""

from tqdm import tqdm


def progress(title: str, total: int | None = None, unit: str = "variant") -> tqdm:
    """A bar, to use as a context manager.

    Args:
        title: What is being done.
        total: How many units there are, if that is known.
        unit: What they are called.
    """
    large = total is None or total >= 10_000
    return tqdm(
        desc=title, total=total, unit=unit, unit_scale=large, delay=2, disable=None, leave=False
    )
