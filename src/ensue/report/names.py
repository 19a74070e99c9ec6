"""What the page calls things: the log's two sides, their ids, and the metrics."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from ensue.data.catalogue import Catalogue
from ensue.data.events import Side, other
from ensue.data.log import Log
from ensue.evaluation.protocol import Protocol
from ensue.io.reading.names import plain

_ID_SUFFIX = re.compile(r"(?<=\w{3})([ _.-](?i:id)|(?<=[a-z])I[dD])(:token)?$")
_NAME_COLUMNS = ("name", "fullname", "displayname", "customername", "username", "nickname", "firstname")
_UNNAMED = re.compile(r"(column\d+)?")  # a file without a header


@dataclass(frozen=True)
class Names:
    log: Log
    protocol: Protocol

    def one(self, side: Side) -> str:
        """In a two-sided log "user" and "item" say little, so the column `seeker_id` gives "seeker"."""
        column = self.log.columns.get(side, "")
        if not self.protocol.two_sided or _UNNAMED.fullmatch(column):
            return side
        return _ID_SUFFIX.sub("", column)

    def many(self, side: Side) -> str:
        name = self.one(side)
        return f"{name}s" if name == side else f"{name} ids"

    def offered(self, side: Side) -> str:
        """What stands on the lists for `side`."""
        return self.many(other(side))

    def title(self, side: Side, text: str) -> str:
        """A user without a title has the one among the items', unless that belongs to an item with the same id."""
        if side == "user" and text in self._user_titles:
            return self._user_titles[text]
        if side == "user" and not self.protocol.same_population and self.log.items.encode([text])[0] >= 0:
            return ""
        return self.log.titles.get(text) or self.log.catalogues.get("item", Catalogue()).title_of(text) or ""

    @cached_property
    def _user_titles(self) -> dict[str, str]:
        """The titles of the users' catalogue, or else its column of names."""
        catalogue = self.log.catalogues.get("user")
        if catalogue is None:
            return {}
        usual = (*_NAME_COLUMNS, plain(self.one("user")) + "name")
        named = (name for wanted in usual for name in catalogue.columns if plain(name) == wanted)
        titles = replace(catalogue, title=catalogue.title or next(named, None)).titles()
        return {text: title for text, title in titles.items() if isinstance(title, str)}


def figure(value: float) -> str:
    return f"{value:.4f}"


def as_shown(value: float) -> float:
    """Sentences compare figures as the tables round them."""
    return float(figure(value))


def metric_name(key: str) -> str:
    """`ndcg@10` as NDCG@10, and `recall@10` as Recall@10."""
    name, at, k = key.partition("@")
    spelt = name.upper() if len(name) <= 4 else name.capitalize()
    return spelt + at + k
