"""The made-up shop's customers, as visitors of a running server."""

import json
from collections import defaultdict
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

from ensue.callback import Callback
from ensue.demo.feed import Feed
from ensue.errors import EnsueError, mention

_AT_ONCE = 100  # visitors


def visit(address: str, key: str, feed: Feed, count: int, callback: Callback) -> dict[str, list[float]]:
    """Ask for `count` lists and post the clicks. Gives, by variant, the true click rate of each entry."""
    rates: dict[str, list[float]] = defaultdict(list)
    with closing(_Server(address, key)) as server:
        server.require_shop(feed)
        for done in range(0, count, _AT_ONCE):
            users = feed.visitors(min(_AT_ONCE, count - done))
            replies = server.ask("/recommend", {"requests": [{"user": user} for user in users]})["results"]
            clicks = []
            for user, reply in zip(users, replies, strict=True):
                items = [entry["id"] for entry in reply["items"]]
                clicked, true_rates = feed.show(user, items)
                rates[reply["variant"]] += true_rates.tolist()
                chosen = (item for item, is_clicked in zip(items, clicked, strict=True) if is_clicked)
                clicks += [{"user": user, "item": item, "list_id": reply["list_id"]} for item in chosen]
            server.ask("/events", {"events": clicks})
            callback.progress("visits", (done + len(users)) / count)
    return rates


class _Server:
    def __init__(self, address: str, key: str) -> None:
        self._address = address
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        try:
            parts = urlsplit(address)
            if parts.scheme != "http" or not parts.hostname:
                raise ValueError
            self._connection = HTTPConnection(parts.hostname, parts.port, timeout=60)
        except (ValueError, HTTPException):
            raise EnsueError(
                f"{mention('--feed')} takes the address of a server, such as http://127.0.0.1:8000."
            ) from None

    def close(self) -> None:
        self._connection.close()

    def require_shop(self, feed: Feed) -> None:
        """Made-up clicks must never reach a real shop's store."""
        user = feed.customers[0]
        events = self.ask(f"/history?user={user}&k=1000")["events"]
        if not feed.purchases[user] <= {event["id"] for event in events}:
            raise EnsueError(f"{self._address} does not serve the demo's shop. Serve what `ensue demo --keep` leaves.")

    def ask(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        content = None if body is None else json.dumps(body)
        try:
            self._connection.request("POST" if content else "GET", path, content, self._headers)
            response = self._connection.getresponse()
            reply = json.loads(response.read())
        except (OSError, HTTPException, ValueError) as error:
            raise EnsueError(f"No Ensue server answers at {self._address} ({error}). Start one first.") from None
        if response.status != 200:
            raise EnsueError(f"{self._address} refused a request. {reply.get('error', '')}")
        return reply
