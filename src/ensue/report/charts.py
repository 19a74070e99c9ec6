"""Charts as SVG data addresses. Models appear in them by place and colour; the page spells out their names."""

import base64
import functools
import io
from collections.abc import Callable
from typing import Concatenate, ParamSpec

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ensue.core.clock import SECOND
from ensue.evaluation.splits import Split
from ensue.report.standings import Breakdown, Row, Standings

P = ParamSpec("P")

_COLOURS = ("#2457c5", "#d9730d", "#15876b", "#a23fa8", "#c23b4b", "#6b5b2e")
_GREY, _INK = "#8791a1", "#4a5568"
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


def colour_of(row: Row) -> str:
    return _GREY if row.colour is None else _COLOURS[row.colour]


def _chart(width: float, height: float) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, str]]:
    """Turn a function that draws on axes into one that returns an image of so many inches."""

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, str]:
        @functools.wraps(draw)
        def image(*args: P.args, **kwargs: P.kwargs) -> str:
            with style.context(_STYLE, after_reset=True):
                figure, svg = Figure((width, height), layout="constrained"), io.BytesIO()
                draw(figure.subplots(), *args, **kwargs)
                figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
            return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

        return image

    return decorate


@_chart(5.2, 2.5)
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
        axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))
    else:
        axes.set_xlabel("row")
    axes.yaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter="{x:,.0f}")
    axes.set_ylim(0, 1.05 * counts.sum(0).max())
    axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, handlelength=0.8)


@_chart(5.2, 2.5)
def concentration(axes: Axes, split: Split) -> None:
    """The share of events that the busiest users and items have."""
    shares = np.linspace(0, 1, 201)
    for name, codes, colour in (("users", split.events.user, _COLOURS[0]), ("items", split.events.item, _COLOURS[1])):
        held = np.append(0, np.sort(np.bincount(codes))[::-1].cumsum()) / len(codes)
        axes.plot(shares, np.interp(shares, np.linspace(0, 1, len(held)), held), color=colour, label=name)
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":", linewidth=1, label="if all were alike")
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="busiest share", ylabel="their share of events")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:.0%}")
    axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, handlelength=1.2)


@_chart(10.6, 2.7)
def cost(axes: Axes, standings: Standings) -> None:
    """Accuracy with its interval, against the time to fit."""
    seconds = [max(row.result.fit_seconds or 0, 1e-3) for row in standings.rows]
    for row, x in reversed(list(zip(standings.rows, seconds, strict=True))):
        y, colour, layer = row.result.metrics[standings.metric], colour_of(row), 3 + 1 / row.place
        axes.plot([x, x], row.result.intervals[standings.metric], color=colour, linewidth=1.5)
        axes.plot(x, y, "o", color=colour, markersize=13, markeredgecolor="white", zorder=layer, clip_on=False)
        axes.text(x, y, str(row.place), color="white", size=7.5, ha="center", va="center_baseline", zorder=layer)
    axes.set(xscale="log", xlim=(min(seconds) / 3, max(seconds) * 3), xlabel="time to fit")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g} s", minor_locator=NullLocator())
    _accuracy_axis(axes, standings.metric)


@_chart(5.2, 2.7)
def by_band(axes: Axes, standings: Standings, breakdown: Breakdown, label: str) -> None:
    for row in reversed(standings.rows):
        if row.colour is not None:
            axes.plot(breakdown.means[row.place - 1], "o-", color=colour_of(row), markersize=4, clip_on=False)
    ticks = [f"{band}\n({count:,})" for band, count in zip(breakdown.bands, breakdown.counts, strict=True)]
    axes.set_xticks(range(len(ticks)), ticks, size=7.5)
    axes.set(xlabel=label, xlim=(-0.4, len(ticks) - 0.6))
    _accuracy_axis(axes, breakdown.metric)


def _accuracy_axis(axes: Axes, metric: str) -> None:
    axes.set(ylabel=metric.upper(), ylim=(0, 1.08 * axes.dataLim.ymax or 1))
