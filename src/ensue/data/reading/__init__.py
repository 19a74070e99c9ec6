"""Files and tables in; integer arrays, ids and times out."""

from ensue.data.reading.id_column import event_key
from ensue.data.reading.instants import parse_time
from ensue.data.reading.lists import Queries, read_id_list, read_queries, read_titles
from ensue.data.reading.logs import read_log
from ensue.data.reading.options import ReadOptions

__all__ = [
    "Queries",
    "ReadOptions",
    "event_key",
    "parse_time",
    "read_id_list",
    "read_log",
    "read_queries",
    "read_titles",
]
