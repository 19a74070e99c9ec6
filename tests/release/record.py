"""Write the snapshot of the public surface, and any stored file that is missing, such as a new model's.

A file that is there is never written again: released files prove that users' own still open.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ensue import Recommender
from ensue.data.clock import DAY
from ensue.evaluation.protocol import Protocol
from ensue.io.reading import read_log
from ensue.models.auto import Auto
from ensue.storage.model_file import load, save
from ensue.training.run import Run
from ensue.workflows.fit import fit
from tests.commands import write_csv
from tests.logs import quick_settings
from tests.release import shop
from tests.release.stored import FOLDER, LOG, kinds, lists_of
from tests.release.surface import SNAPSHOT, surface
from tests.server.support import serving

_SMALLER = {
    "auto": {"dim": 4, "heads": 1, "layers": 1, "feed_forward": 4, "max_length": 8, "transitions.neighbours": 6},
    "caser": {"horizontal_filters": 2},
    "tgsrec": {"time_dim": 8},
}


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    print(f"Wrote {path.name}")


def small_settings(name):
    return {key: 8 if key == "dim" else value for key, value in quick_settings(name).items()} | _SMALLER.get(name, {})


def with_ranker(artifact):
    """So small a log may choose one part of `auto`, which would leave the ranker untested."""
    for model in artifact.models.values():
        if isinstance(model, Auto):
            model.pipeline.alone = [None, None]
    return artifact


def record_model(path, name, two_sided):
    protocol = Protocol(two_sided=two_sided, repeats="allow" if two_sided or name == "repeat" else "exclude")
    save(with_ranker(fit(read_log(LOG), name, small_settings(name), protocol, Run())), path)
    write_json(path.with_suffix(".json"), lists_of(path))


def record_shop(folder):
    """Types, values, both catalogues with every kind of column, an update and an erasure."""
    log = write_csv(folder / "log.csv", shop.events(), shop.HEADER)
    model = Recommender("auto", small_settings("auto"))
    model.fit(log, type="event", target="buy", value="stars", min_value=3, repeats="allow", **shop.catalogues())
    model.update(items=[shop.LAUNCH], forget=shop.FORGOTTEN).save(shop.MODEL)
    save(with_ranker(load(shop.MODEL)), shop.MODEL)
    write_json(shop.MODEL.with_suffix(".json"), shop.lists_of(shop.MODEL))


def record_shop_store(folder):
    with serving(shop.MODEL, store=shop.STORE, keep_lists=DAY) as client:
        served = client.get("/recommend", params={"user": "u1", "k": 3}).raise_for_status().json()
        events = [event | {"list_id": served["list_id"]} for event in shop.LIVE_EVENTS[:1]] + shop.LIVE_EVENTS[1:]
        for route, rows in {"events": events, **shop.LIVE_ROWS}.items():
            client.post(f"/{route}", json={route: rows}).raise_for_status()
    write_json(shop.STORE.with_suffix(".json"), shop.served_from(shop.STORE, folder))


def record_files(folder):
    for stem, (name, two_sided) in kinds().items():
        if not (path := FOLDER / f"{stem}.ensue").exists():
            record_model(path, name, two_sided)
    if not shop.MODEL.exists():
        record_shop(folder)
    if not shop.STORE.exists():
        record_shop_store(folder)


def main():
    with TemporaryDirectory() as folder:
        if "--files" in sys.argv:  # only for a release, whose formats are final
            record_files(Path(folder))
        write_json(SNAPSHOT, surface(Path(folder)))


if __name__ == "__main__":
    main()
