"""Write the snapshot of the public surface, and any stored file that is missing, such as a new model's.

Released files must stay as they are, since they prove that users' own still open. Use --all only before a release.
"""

import argparse
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from ensue.evaluation.protocol import Protocol
from ensue.io.reading import read_log
from ensue.jobs.fit import fit
from ensue.models.auto import Auto
from ensue.models.auto.fitting import BLEND
from ensue.storage.model_file import save
from ensue.training.run import Run
from tests.commands import chain, write_csv
from tests.logs import quick_settings
from tests.release.stored import FOLDER, LIVE_EVENTS, LOG, SERVED, STORE, kinds, lists_of, served_from
from tests.release.surface import SNAPSHOT, surface
from tests.server.support import post, serving

_SMALLER = {
    "auto": {"dim": 4, "heads": 1, "layers": 1, "feed_forward": 4, "max_length": 8, "transitions.neighbours": 6},
    "caser": {"horizontal_filters": 2},
    "tgsrec": {"time_dim": 8},
}


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    print(f"Wrote {path.name}")


def record_model(path, name, two_sided):
    settings = {key: 8 if key == "dim" else value for key, value in quick_settings(name).items()}
    settings |= _SMALLER.get(name, {})
    protocol = Protocol(two_sided=two_sided, repeats="allow" if two_sided else "exclude")
    saved = fit(read_log(LOG), name, settings, protocol, Run())
    for model in saved.models.values():
        if isinstance(model, Auto):
            model.choice[:] = BLEND  # so small a log may choose one part, which would leave the mixer untested
    save(saved, path)
    write_json(path.with_suffix(".json"), lists_of(path))


def record_store(folder):
    with serving(FOLDER / f"{SERVED}.ensue", store=STORE) as client:
        post(client, *LIVE_EVENTS)
    write_json(STORE.with_suffix(".json"), served_from(STORE, folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="replace the stored files too")
    if parser.parse_args().all:
        shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(exist_ok=True)
    if not LOG.exists():
        write_csv(LOG, chain(users=32, items=20, length=10, noise=0.3))
    for stem, (name, two_sided) in kinds().items():
        if not (path := FOLDER / f"{stem}.ensue").exists():
            record_model(path, name, two_sided)
    with TemporaryDirectory() as folder:
        if not STORE.exists():
            record_store(Path(folder))
        write_json(SNAPSHOT, surface(Path(folder)))


if __name__ == "__main__":
    main()
