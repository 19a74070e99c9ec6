"""Several servers and workers on one store, and a store that goes away."""

import os
import re
import signal
import socket
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from benchmarks.replicas import Replica, survive, until
from benchmarks.servers import Client
from ensue.storage.live import LiveEvent, default_store, open_store
from tests.commands import ensue, refused
from tests.server.support import fetched, health_once, listed, post, refusal, seen, serving, write_model

EVENTS = {"events": [{"user": "new", "item": "i2", "id": "b"}]}


def test_two_servers_share_events_rows_and_erasures(model, location):
    with serving(model, store=location) as first, serving(model, store=location) as second:
        first.post("/items", json={"items": [{"id": "i1", "price": 3}]}).raise_for_status()
        post(first, ("new", "i1", None, "a"))
        columns = health_once(second, lambda health: health["live_events"] == 1)["columns"]["item"]
        assert columns == {"title": "text", "price": "number"}
        assert post(second, ("new", "i1", None, "a")) == (0, 1)
        ensue("update", model, "--store", location, "--forget", "new")
        for client in (first, second):
            health_once(client, lambda health: health["loads"] == 2)
            assert seen(client, "new") == []


def test_lists_are_served_through_an_outage_and_writes_resume(model, postgres):
    with serving(model, store=postgres.new_database()) as client:
        post(client, ("new", "i1"))
        before = listed(client, user="new")
        postgres.crash()
        try:
            message = refusal(client.post("/events", json=EVENTS), 503)
            problem = health_once(client, lambda health: "not being counted" in health["problem"])["problem"]
            assert listed(client, user="new") == before
            assert "127.0.0.1" in message and postgres.password not in message + problem
        finally:
            postgres.start()
        health_once(client, lambda health: health["status"] == "ok")
        assert client.post("/events", json=EVENTS).json() == {"accepted": 1, "duplicates": 0}
        assert seen(client, "new") == ["i1", "i2"]


def test_a_deleted_store_acknowledges_nothing(client, model):
    post(client, ("new", "i1"))
    default_store(model).unlink()
    assert "deleted" in health_once(client, lambda health: health["status"] == "degraded")["problem"]
    assert "deleted" in refusal(client.post("/events", json=EVENTS), 503)
    assert "deleted" in refusal(client.post("/items", json={"items": [{"id": "i1"}]}), 503)
    assert seen(client, "new") == ["i1"]


def test_a_new_model_does_not_begin_a_new_store_in_place_of_a_deleted_one(client, model):
    default_store(model).unlink()
    write_model(model, "popular")
    health_once(client, lambda health: "earlier model" in health.get("problem", ""))
    assert not default_store(model).exists()


def test_kills_and_crashes_lose_and_double_nothing(fitted, location, request):
    postgres = request.getfixturevalue("postgres") if isinstance(location, str) else None
    result = survive(fitted, location, postgres, kills=1, crashes=1, writers=4, probes=1)
    assert result["events_acknowledged"] and (result["lost"], result["doubled"]) == (0, 0)


def workers_of(replica):
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{replica.process.pid}\n" in status.read_text():
                yield int(status.parent.name)


def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_workers_share_a_port_and_each_others_writes(model):
    replica = Replica(["serve", model, "--workers", 2])

    def reporting():
        with closing(Client(replica.port)) as client:
            return dict(
                re.findall(r'process_start_time_seconds\{worker="(\d)"} (\S+)', client.send("/metrics").decode())
            )

    try:
        until(lambda: len(reporting()) == 2)
        for number in range(1, 21):
            replica.json("/events", {"events": [{"user": "new", "item": "i1"}]})
            assert replica.json("/history?user=new")["total"] == number
        with ExitStack() as stack:
            pool = [stack.enter_context(closing(Client(replica.port))) for _ in range(24)]
            for connection in pool:
                connection.send("/search")
            until(lambda: pool[0].send("/metrics").count(b'seconds_count{method="GET",path="/search"') == 2)
        assert "another --host or --port" in refused("serve", model, "--port", replica.port, "--workers", 2)
        started = reporting()
        os.kill(next(workers_of(replica)), signal.SIGKILL)
        until(lambda: reporting() != started)
        assert {replica.json("/health")["live_events"] for _ in range(5)} == {20}
    finally:
        replica.kill()
    until(lambda: is_free(replica.port))  # no worker outlives its parent


def test_a_store_is_copied_into_postgres_and_served_from_there(model, postgres):
    url = postgres.new_database()
    with open_store(default_store(model)) as store:
        store.append([LiveEvent("new", "i1", 10**18, "a")])
    notes = ensue("copy-store", default_store(model), url).err
    assert "Copied 1 events" in notes and postgres.password not in notes
    assert "empty one" in refused("copy-store", default_store(model), url)
    with serving(model, store=url) as client:
        assert (post(client, ("new", "i1", None, "a")), fetched(client, "/health")["live_events"]) == ((0, 1), 1)
