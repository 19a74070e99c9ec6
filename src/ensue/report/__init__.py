"""A comparison as one self-contained page. Needs the extra `report`."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ensue.core.log import Log
from ensue.diagnostics.summary import summarise
from ensue.io.atomic import replacing
from ensue.jobs.workflows import Outcome
from ensue.report import charts
from ensue.report.samples import sample_lists
from ensue.report.standings import standings_of
from ensue.version import __version__

__all__ = ["write_report"]


def write_report(outcome: Outcome, log: Log, name: str, path: Path) -> None:
    """Write the page for a comparison on `log`, which is called `name`. Every side must have a result."""
    pages = Environment(
        loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {"count": "{:,}".format, "figure": "{:.4f}".format, "signed": "{:+.4f}".format}
    pages.filters |= {"percent": "{:.1%}".format, "metric": _metric_name}
    split = outcome.split
    sides = [standings_of(outcome.results, split, side) for side in split.sides]
    page = pages.get_template("page.html").render(
        name=name,
        version=__version__,
        split=split,
        protocol=split.describe(),
        summary=summarise(log),
        sides=sides,
        samples={each.side: sample_lists(each, split, log.titles) for each in sides},
        market=outcome.market,
        charts=charts,
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")  # a file's name need not be valid text


def _metric_name(key: str) -> str:
    name, at, k = key.partition("@")
    spelt = {"crecall": "CRecall", "cprecision": "CPrecision", "srecall": "SRecall", "sprecision": "SPrecision"}
    spelt |= {"gini_user": "Gini, users", "gini_item": "Gini, items"}
    return spelt.get(name, name.upper() if len(name) <= 5 else name.capitalize()) + at + k
