"""A shop with types, values, context, repeats, a catalogue, placements and an experiment."""

from ensue.data.clock import DAY
from ensue.engine.placements import Placements
from ensue.storage.live import LiveEvent, ServedList, open_store
from tests.commands import chain, fitted_file, write_csv

LONG = [("regular", f"i{step % 30}", 1_700_000_000 + step) for step in range(72)]


def write_shop(folder, model="transitions"):
    events = [
        (*event, ("view", "buy")[row % 2], row % 5, ("phone", "desk", "desk")[row % 3])
        for row, event in enumerate(chain() + LONG)
    ]
    log = write_csv(folder / "log.csv", events, ("user", "item", "time", "event", "stars", "device"))
    rows = [(f"i{n}", f"Product {n}", ("tea", "coffee", "<i>cake</i>")[n % 3], n + 0.5) for n in range(30)]
    items = write_csv(folder / "items.csv", rows, ("item", "title", "category", "price"))
    flags = ["--type-col", "event", "--target", "buy", "--value-col", "stars", "--context-cols", "device"]
    flags += ["--repeats", "allow", "--split", "none", "--items", items, "--features", "none"]
    return fitted_file(log, *flags, model=model)


def placements(folder):
    (folder / "placements.toml").write_text('[cheap]\nfilter = "price < 15"\nk = 4\n')
    return Placements.read(folder / "placements.toml")


def fill_experiment(path):
    """One in five of the main variant's users buys, and one in two of the other's."""
    with open_store(path) as store:
        cursor = store.head()
        for variant, every in (("main", 5), ("<b>new</b>", 2)):
            users = [f"{variant}{number}" for number in range(300)]
            lists = [ServedList(user, 19_700 * DAY, "user", user, "new:50", variant, "v", ["i1"]) for user in users]
            store.append_lists([(served, cursor) for served in lists])
            store.append([LiveEvent(user, "i1", 19_700 * DAY + 1) for user in users[::every]])
    return path
