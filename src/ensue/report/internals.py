"""Charts of what a paper's model does with one request."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from ensue.report.charts import GREY, chart

Table = dict[str, np.ndarray]
_GAPS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "month": 2_592_000, "year": 31_536_000}


@chart
def attention(axes: Axes, table: Table, colour: str) -> None:
    weights = table["weight"]
    axes.bar(np.arange(len(weights)), weights, color=colour)
    axes.axhline(1 / len(weights), color=GREY, linestyle=":", linewidth=1)
    axes.set(xlabel="neighbours, newest first", ylabel="attention")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


@chart
def time_encoding(axes: Axes, table: Table, colour: str) -> None:
    axes.plot(table["gap_seconds"], table["similarity"], color=colour)
    axes.set(xscale="log", xlabel="time between two events", ylabel="similarity")
    axes.set_xticks(list(_GAPS.values()), list(_GAPS))
    axes.xaxis.set_minor_locator(NullLocator())


@chart
def vertical_filters(axes: Axes, table: Table, colour: str) -> None:
    for number in np.unique(table["filter"]):
        own = table["filter"] == number
        axes.plot(table["steps_back"][own], table["weight"][own], "o-", color=colour, markersize=3, alpha=0.7)
    axes.set(xlabel="steps back", ylabel="weight")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


@chart
def horizontal_filters(axes: Axes, table: Table, colour: str) -> None:
    """A line for each filter, over the steps that it responds to most, at the height of its response."""
    newest = table["steps_back"]
    axes.hlines(table["response"], newest - 0.3, newest + table["height"] - 0.7, color=colour, alpha=0.5)
    axes.set(xlabel="steps back", ylabel="response")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


CHARTS = {
    "attention": (attention, "The weight of each neighbour. The dotted line is a plain mean."),
    "time_encoding": (time_encoding, "How alike the learnt encodings of two moments are."),
    "vertical_filters": (vertical_filters, "Each vertical filter's weight for each of the last items."),
    "horizontal_filters": (horizontal_filters, "The run of items that each horizontal filter responds to most."),
}
