"""Charts as SVG data addresses. Models appear in them by place and colour; the page spells out their names."""

import base64
import functools
import io
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Concatenate, ParamSpec

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from ensue.data.clock import SECOND
from ensue.evaluation.splits import Split
from ensue.report.breakdowns import Breakdown
from ensue.report.names import metric_name
from ensue.report.standings import Standings, mean_scores

P = ParamSpec("P")

_COLOURS = ("#2457c5", "#d9730d", "#15876b", "#a23fa8", "#c23b4b", "#6b5b2e", "#0b8fb3", "#222b3a")
GREY, _INK = "#8791a1", "#4a5568"
SIDE_COLOURS = {"user": _COLOURS[0], "item": _COLOURS[1]}
_MOST_TICKS = 5
_INCHES = (4.4, 2.4)  # legible on a phone, and two to a line on a screen or on paper
_PHASES = {"train": "#b9c8e8", "validation": "#e9a85c", "test": _COLOURS[0]}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ensue",  # the same outcome gives the same file
    "text.parse_math": False,
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#c5ccd8",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8ebf1",
    "ytick.left": False,
    "legend.frameon": False,
} | dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK)


def colours_of(sides: Sequence[Standings]) -> dict[str, str]:
    """Each model's one colour. Where there are too many, the leaders, the references and the next best get them."""
    ranked = list(mean_scores(sides))
    named = [row.result.model for standings in sides for row in (standings.leader, standings.reference)]
    featured = list(dict.fromkeys(named + ranked))[: len(_COLOURS)]
    return dict.fromkeys(ranked, GREY) | dict(zip(sorted(featured, key=ranked.index), _COLOURS, strict=False))


def chart(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
    """Turn a function that draws on axes into one that returns an image."""

    @functools.wraps(draw)
    def image(*args: P.args, **kwargs: P.kwargs) -> str:
        with style.context(_STYLE, after_reset=True):
            figure, svg = Figure(_INCHES, layout="constrained"), io.BytesIO()
            draw(figure.subplots(), *args, **kwargs)
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return image


@chart
def activity(axes: Axes, split: Split) -> None:
    """Events over time, stacked by phase."""
    time = split.events.time
    counts = np.zeros((len(_PHASES), 52))
    for phase in range(len(_PHASES)):
        counts[phase], edges = np.histogram(time[split.phase == phase], counts.shape[1], (time[0], time[-1] + SECOND))
    edges = date2num(edges.astype(np.int64).astype("datetime64[ns]")) if split.clock else edges / SECOND
    for (name, colour), own, below in zip(_PHASES.items(), counts, counts.cumsum(0) - counts, strict=True):
        axes.bar(edges[:-1], own, 0.85 * np.diff(edges), below, align="edge", color=colour, label=name)
    if split.clock:
        axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))
    else:
        axes.set_xlabel("row")
    axes.yaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter="{x:,.0f}")
    axes.set_ylim(0, 1.05 * counts.sum(0).max())
    axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, handlelength=0.8)


@chart
def concentration(axes: Axes, split: Split) -> None:
    """The share of events that the busiest users and items have."""
    shares = np.linspace(0, 1, 201)
    for side, codes in (("user", split.events.user), ("item", split.events.item)):
        held = np.append(0, np.sort(np.bincount(codes))[::-1].cumsum()) / len(codes)
        axes.plot(shares, np.interp(shares, np.linspace(0, 1, len(held)), held), color=SIDE_COLOURS[side])
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="busiest share", ylabel="their share of events")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")


@chart
def cost(axes: Axes, standings: Standings, colours: Mapping[str, str]) -> None:
    """Accuracy with its interval, against the time to fit. At least one model must have been timed."""
    seconds = {row: max(row.result.fit_seconds, 1e-3) for row in standings.rows if row.result.fit_seconds is not None}
    for row, x in seconds.items():
        colour, layer = colours[row.result.model], 3 + 1 / row.place  # the best lies on top
        axes.plot([x, x], row.result.intervals[standings.metric], color=colour, linewidth=1.5)
        axes.plot(x, row.score, "o", color=colour, markersize=13, markeredgecolor="white", zorder=layer, clip_on=False)
        axes.text(
            x, row.score, str(row.place), color="white", size=7.5, ha="center", va="center_baseline", zorder=layer
        )
    axes.set(xscale="log", xlim=(min(seconds.values()) / 4, max(seconds.values()) * 4), xlabel="time to fit")
    axes.xaxis.set(major_formatter="{x:g} s", minor_locator=NullLocator())
    _accuracy_axis(axes, standings.metric)


@chart
def lines(axes: Axes, standings: Standings, breakdown: Breakdown, label: str, colours: Mapping[str, str]) -> None:
    """A line through the parts for each model that has a colour, with the best on top."""
    for row in reversed(standings.rows):
        colour = colours[row.result.model]
        if colour != GREY:
            axes.plot(breakdown.means[row.place - 1], "o-", color=colour, markersize=4, clip_on=False)
    count = len(breakdown.labels)
    ticks = range(0, count, math.ceil(count / _MOST_TICKS))
    axes.set_xticks(ticks, [breakdown.labels[tick].replace(" ", "\n") for tick in ticks], size=7)
    axes.set(xlabel=label, xlim=(-0.4, count - 0.6))
    _accuracy_axis(axes, breakdown.metric)


@chart
def calibration(axes: Axes, bands: Sequence[Mapping[str, float]], colour: str) -> None:
    """The share of entries that came true, against the probability that they were given."""
    predicted = [band["predicted"] for band in bands]
    observed = [band["observed"] for band in bands]
    top = 1.08 * max(*predicted, *observed, 1e-3)
    axes.plot([0, top], [0, top], color=GREY, linestyle=":", linewidth=1)
    axes.plot(predicted, observed, "o-", color=colour, markersize=4, clip_on=False)
    axes.set(xlim=(0, top), ylim=(0, top), xlabel="probability given", ylabel="came true")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))


def _accuracy_axis(axes: Axes, metric: str) -> None:
    axes.set(ylabel=metric_name(metric), ylim=(0, 1.08 * axes.dataLim.ymax or 1))
