"""Small model files, and a real server for them on a thread."""

import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import httpx

from ensue.callback import Callback
from ensue.evaluation.protocol import Protocol
from ensue.server.app import make_app
from ensue.server.guard import Access
from ensue.server.process import http_server
from ensue.server.service import Service
from ensue.server.settings import Settings
from ensue.server.sockets import listen, url_of
from ensue.storage.live import default_store
from ensue.storage.model_file import save
from ensue.training.run import Run
from ensue.workflows.fit import fit
from tests.logs import chain_rows, make_log, quick_settings

TITLES = {"i1": "<b>x</b>", "i2": "=1+1", "i3": "Third"}
OPEN = Access()


def write_model(path, name="transitions", rows=None, clock=True, **protocol):
    log = replace(make_log(rows or chain_rows()), titles=dict(TITLES), clock=clock)
    save(fit(log, name, quick_settings(name), Protocol(**{"split": "none"} | protocol), Run(0)), path)
    return path


@contextmanager
def serving(model, access=OPEN, store=None, **settings):
    """A client of a server that runs until the block ends."""
    service = Service(Settings(model, store or default_store(model), **settings), Callback())
    server = http_server(make_app(service, access))
    with listen("127.0.0.1", 0, access) as listener:
        url, thread = url_of(listener), threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60) as client:
                client.get("/health")
                yield client
        finally:
            server.should_exit = True
            thread.join()


def fetched(client, path, **query):
    return client.get(path, params=query).raise_for_status().json()


def listed(client, **query):
    return [entry["id"] for entry in fetched(client, "/recommend", **query)["items"]]


def seen(client, user, **query):
    return [event["id"] for event in fetched(client, "/history", user=user, k=1000, **query)["events"]]


def post(client, *events):
    """(accepted, duplicates) for events given as (user, item[, time[, id]])."""
    body = {"events": [dict(zip(("user", "item", "time", "id"), event, strict=False)) for event in events]}
    receipt = client.post("/events", json=body).raise_for_status().json()
    return receipt["accepted"], receipt["duplicates"]


def refusal(reply, status=422):
    assert reply.status_code == status, reply.text
    return reply.json()["error"]


def health_once(client, condition):
    """The server's health, as soon as it meets the condition."""
    for _ in range(1200):
        if condition(health := fetched(client, "/health")):
            return health
        time.sleep(0.05)
    raise AssertionError(health)
