"""Made-up results, so that pages can be checked without fitting, and a reader of pages."""

from html.parser import HTMLParser

import numpy as np

from mendelax.genetics.instruments import Instruments, Pairs
from mendelax.genetics.mr import MRMethod
from mendelax.plugins.mr import MethodFits

HOSTILE = ("<script>alert(1)</script>", "$x^$", r"a\$b$ & {{c}}", '"><img src=x>', "身長\x01")


class Page(HTMLParser):
    """A page's tags, attributes, text and table rows, as a browser would parse them."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.pieces, self.rows = [], [], [], []
        self._in_cell = False
        self.feed(html)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        self.pieces.append(text)
        if self._in_cell:
            self.rows[-1][-1] += text

    def row(self, first):
        return next(row for row in self.rows if row[0] == first)


def instruments(count=12, width=1, seed=0, **options):
    rng = np.random.default_rng(seed)
    bx = rng.uniform(0.05, 0.2, (count, width)) * rng.choice([-1, 1], (count, width))
    se = np.full(count, 0.01)
    by = rng.normal(0.3 * bx.sum(axis=1), se)
    return Instruments(bx, np.full(bx.shape, 0.01), by, se, **options)


def pairs_of(*arguments, **options):
    return Pairs.of([instruments(*arguments, **options)])


def run(pairs, title, estimate, se=0.02, status="ok", per_row=(), **statistics):
    """A method that gave these numbers: one value for all, or one per pair and exposure."""
    estimate, se = (np.full(pairs.exposures.shape, each, dtype=float) for each in (estimate, se))
    summary = {
        "estimate": estimate,
        "se": se,
        "lower": estimate - 1.96 * se,
        "upper": estimate + 1.96 * se,
        "p_value": np.exp(-0.5 * (estimate / se) ** 2),
    }
    statuses = np.full(len(pairs), status, dtype=object)
    method = MRMethod(title, assumption=f"premise {title} holds", citation=f"Paper on {title}.")
    return MethodFits(
        *(title.lower(), method, "", pairs.sizes, statuses, statuses == "ok"),
        sampler=np.full(len(pairs), "", dtype=object),
        summary=summary,
        statistics={name: np.full(len(pairs), each) for name, each in statistics.items()},
        per_variant=dict(per_row),
    )


def ivw(pairs, **statistics):
    """IVW with its per-variant results, for one pair with one exposure."""
    x, y, sy = pairs.columns["bx"][:, 0], pairs.columns["by"], pairs.columns["sy"]
    xx, xy = (x / sy) ** 2, x * y / sy**2
    with np.errstate(all="ignore"):
        per_row = {
            "ratio": y / x,
            "ratio_se": sy / np.abs(x),
            "leave_one_out": (xy.sum() - xy) / (xx.sum() - xx),
            "leave_one_out_se": (xx.sum() - xx) ** -0.5,
            "outlier": np.arange(len(x)) == 1,
        }
    return run(pairs, "IVW", xy.sum() / xx.sum(), xx.sum() ** -0.5, per_row=per_row, **statistics)
