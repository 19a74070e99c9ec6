"""The live store: the events, catalogue changes and served lists of running servers, in SQLite or PostgreSQL."""

from pathlib import Path

from ensue.errors import EnsueError
from ensue.storage.live.location import Location, default_store, is_url, store_files, store_name
from ensue.storage.live.records import Changes, Cursor, LiveEvent, Row, ServedList, StoreError, Tail
from ensue.storage.live.sqlite import SQLiteStore, is_store
from ensue.storage.live.store import FORMAT_VERSION, Store

__all__ = [
    "FORMAT_VERSION",
    "Changes",
    "Cursor",
    "LiveEvent",
    "Location",
    "Row",
    "ServedList",
    "Store",
    "StoreError",
    "Tail",
    "default_store",
    "is_store",
    "is_url",
    "open_store",
    "store_files",
    "store_name",
]


def open_store(location: Location, create: bool = True) -> Store:
    """The store in a SQLite file or at a postgresql:// URL. One of an earlier format is migrated."""
    if not is_url(location):
        return SQLiteStore(Path(location), create)
    name = store_name(location)
    try:
        from ensue.storage.live.postgres import PostgresStore
    except ImportError:
        raise EnsueError(f'{name} needs the extra ensue[postgres]. Run: pip install "psycopg[binary]"') from None
    return PostgresStore(str(location), create)
