"""The MovieLens files, which have no header."""

from dataclasses import replace
from pathlib import PurePath

from ensue.io.database import Database, literal
from ensue.io.reading.table import Table

_HEADERS = {
    "movies.dat": ["id", "title", "genres"],
    "users.dat": ["id", "gender", "age", "occupation", "zip"],
    "u.user": ["id", "age", "gender", "occupation", "zip"],
}
_ITEM_HEADER = ["id", "title", "release_date", "video_release_date", "url"]
_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror Musical "
    "Mystery Romance Sci-Fi Thriller War Western"
)


def with_known_header(database: Database, table: Table) -> Table:
    """The table with its columns named, if it is one of these files. The 19 flags of u.item become `genres`."""
    if table.named:
        return table
    file_name = PurePath(table.label).name.removesuffix(".gz")
    if len(_HEADERS.get(file_name, [])) == len(table.names):
        return replace(table, names=_HEADERS[file_name], named=True)
    genres, first = _GENRES.split(), len(_ITEM_HEADER)
    if file_name != "u.item" or len(table.names) != first + len(genres):
        return table
    kept = ", ".join(f"c{index}" for index in range(first))
    flags = ", ".join(f"CASE WHEN c{index} = '1' THEN {literal(name)} END" for index, name in enumerate(genres, first))
    query = f"SELECT {kept}, concat_ws('|', {flags}) AS c{first}, line FROM {table.relation}"
    names = [*_ITEM_HEADER, "genres"]
    return replace(
        table, relation=database.create("VIEW", query), names=names, types=table.types[: len(names)], named=True
    )
