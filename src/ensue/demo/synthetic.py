"""Generated logs with planted habits, for the demo and for tests. Every name in them is made up."""

from pathlib import Path

import numpy as np

from ensue.core.clock import DAY, HOUR, MINUTE, SECOND, to_iso
from ensue.core.ids import Ids
from ensue.core.log import Log
from ensue.io.atomic import replacing
from ensue.io.writing import write_csv

SHOP_HABITS = (
    "Some purchases lead to others: an espresso machine to espresso beans, a tent to a sleeping bag.",
    "Each customer favours two of the ten departments.",
    "Supplies such as beans and dog food are bought again every few weeks.",
    "Purchases come in short visits, days or weeks apart.",
    "The cold brew bottle becomes a hit in the last six weeks.",
)
MARKET_HABITS = (
    "Job seekers match mostly with employers in their own field, and prefer their own city.",
    "Seekers look, and employers hire, only for limited spells.",
    "A few employers and seekers draw most of the matches.",
)

_START = 1_735_689_600 * SECOND  # 2025-01-01
_DAYS = 365
_TREND, _TREND_DAYS = "Cold brew bottle", 42

# By department. 'a > b' says that b tends to follow a, and * marks a supply that runs out.
_CATALOGUE = {
    "COF": "Espresso machine > Espresso beans* > Milk jug > Descaler*; Pour-over dripper > Paper filters* > "
    "Gooseneck kettle; Burr grinder > Coffee scale > Airtight canister; French press > Dark roast coffee*; "
    "Travel mug; Latte glasses; Cold brew bottle",
    "TEA": "Cast iron teapot > Sencha leaves* > Tea cups > Tea cosy; Matcha whisk > Matcha powder* > Matcha bowl; "
    "Tea infuser > Earl Grey leaves* > Tea caddy; Chai spice mix > Wildflower honey*; Shortbread tin; Rooibos bags; "
    "Glass kettle",
    "BAK": "Stand mixer > Dough hook > Bread flour* > Proofing basket; Cake tin > Baking paper* > Cooling rack; "
    "Piping bags > Icing nozzles > Sprinkles; Rolling pin > Cookie cutters; Vanilla extract*; Oven gloves; Muffin tray",
    "CMP": "Two-person tent > Sleeping bag > Sleeping mat > Camping pillow; Camping stove > Gas canister* > Cook set; "
    "Hiking boots > Wool socks > Blister plasters*; Head torch > AAA batteries*; Dry bag; Trail map; Folding chair",
    "BIK": "Commuter bike > Bike helmet > D-lock > Bike lights; Tyre levers > Inner tube* > Floor pump; "
    "Chain cleaner > Chain oil* > Workshop cloths; Rear rack > Pannier bag; Bike bell; Cycling gloves; Mudguards",
    "GAR": "Raised bed > Potting compost* > Tomato seeds > Tomato feed*; Garden hose > Spray nozzle > Hose reel; "
    "Bird feeder > Sunflower hearts* > Bird bath; Pruning shears > Gardening gloves; Hand trowel; Plant labels; "
    "Watering can",
    "PET": "Puppy bed > Dog bowl > Dry dog food* > Chew toy; Dog harness > Dog lead > Waste bags*; "
    "Litter tray > Cat litter* > Litter scoop; Scratching post > Catnip mouse; Dog treats*; Pet brush; Pet carrier",
    "OFF": "Inkjet printer > Printer paper* > Ink cartridge* > Ring binder; Standing desk > Monitor arm > Cable tray; "
    "Fountain pen > Bottled ink > Dotted notebook*; Wireless keyboard > Wireless mouse; Desk lamp; Sticky notes; "
    "Wall planner",
    "FIT": "Yoga mat > Yoga blocks > Yoga strap > Mat spray*; Running shoes > Running socks > Energy gels*; "
    "Dumbbell set > Protein powder* > Shaker bottle; Foam roller > Massage ball; Skipping rope; Gym towel; Kettlebell",
    "ART": "Watercolour set > Sable brushes > Watercolour pad* > Masking tape; Table easel > Stretched canvas* > "
    "Acrylic paints; Knitting needles > Merino yarn* > Stitch markers; Sketchbook > Graphite pencils; Craft knife; "
    "Glue sticks; Lino print kit",
}

_FIELDS = {
    "Data analyst": "Analytics", "Nurse": "Health", "Chef": "Kitchens", "Electrician": "Electrical",
    "Teacher": "Academy", "Accountant": "Accounting", "Designer": "Studio", "Driver": "Logistics",
}  # fmt: skip
_CITIES = ("Leeds", "Bristol", "Glasgow")
_FIRMS = "Alder Birchway Copperfield Dunmore Elmstead Foxglove Greyfriar Harbour Ironbridge Juniper Kestrel Larkspur"
_GIVEN_NAMES = "Ada Ben Chloe Dev Elif Femi Grace Hugo Ines Jonas Kira Liam Mei Noor Omar Priya Rosa Sam Tariq Una"

Event = tuple[int, int, int]  # time, user, item


class _Shop:
    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.titles: dict[str, str] = {}
        self.follower: dict[int, int] = {}
        self.lasts: dict[int, float] = {}  # days until a supply runs out
        departments, appeal = [], []
        for department, (prefix, lines) in enumerate(_CATALOGUE.items()):
            for line in lines.split("; "):
                for step, name in enumerate(line.split(" > ")):
                    item = len(self.titles)
                    self.titles[f"{prefix}-{1001 + item}"] = name.rstrip("*")
                    departments.append(department)
                    appeal.append(random.lognormal(0, 0.5) * (0.25 if step else 1))
                    if step:
                        self.follower[item - 1] = item
                    if name.endswith("*"):
                        self.lasts[item] = random.uniform(25, 60)
        self.department, self.appeal = np.array(departments), np.array(appeal)
        self.trend = list(self.titles.values()).index(_TREND)
        self.appeal[self.trend] = 0.05

    def history(self, user: int) -> list[Event]:
        random = self.random
        taste = np.full(len(_CATALOGUE), 0.03)
        taste[random.choice(len(taste), 2, replace=False)] = 1.0, 0.6
        wish = self.appeal * taste[self.department]
        joined = max(0.0, random.uniform(-0.6, 0.8)) * _DAYS
        visits = np.unique(random.uniform(joined, _DAYS, 2 + random.negative_binomial(4, 0.29)).astype(int))
        events: list[Event] = []
        owned: set[int] = set()
        due: dict[int, float] = {}  # the day on which each supply runs out
        item = -1
        for day in visits.tolist():
            time = _START + day * DAY + 8 * HOUR + int(random.integers(12 * 3600)) * SECOND
            for _ in range(1 + random.poisson(1.7)):
                follower, emptiest = self.follower.get(item), min(due, key=due.__getitem__, default=None)
                if day >= _DAYS - _TREND_DAYS and self.trend not in owned and random.random() < 0.12:
                    item = self.trend
                elif follower is not None and follower not in owned and random.random() < 0.7:
                    item = follower
                elif emptiest is not None and due[emptiest] <= day and random.random() < 0.45:
                    item = emptiest
                else:
                    item = int(random.choice(len(wish), p=wish / wish.sum()))
                owned.add(item)
                wish[item] *= 0.02
                if item in self.lasts:
                    due[item] = day + self.lasts[item] * random.uniform(0.9, 1.1)
                time += int(random.integers(MINUTE // SECOND, 6 * MINUTE // SECOND)) * SECOND
                events.append((time, user, item))
        return events


def _log(events: list[Event], users: list[str], items: list[str], titles: dict[str, str]) -> Log:
    """The events in order of time; an id without any is left out."""
    time, user, item = np.array(sorted(events), dtype=np.int64).T
    (active, user), (chosen, item) = (np.unique(codes, return_inverse=True) for codes in (user, item))
    return Log(
        user.astype(np.int32),
        item.astype(np.int32),
        time.copy(),
        Ids(users).take(active),
        Ids(items).take(chosen),
        titles=titles,
        columns={role: role for role in ("user", "item", "time")},
    )


def shop_log(seed: int = 0) -> Log:
    """A year of a shop with 800 customers and 150 products: about 25,000 purchases that follow SHOP_HABITS."""
    shop = _Shop(np.random.default_rng(seed))
    customers = [f"C{number:04d}" for number in range(1, 801)]
    events = [event for user in range(len(customers)) for event in shop.history(user)]
    return _log(events, customers, list(shop.titles), shop.titles)


def market_log(seed: int = 0) -> Log:
    """A year of about 12,000 matches of job seekers (users) with employers (items) that follow MARKET_HABITS.

    `titles` describes both sides, whose ids differ.
    """
    random = np.random.default_rng(seed)
    roles, names = list(_FIELDS), _GIVEN_NAMES.split()
    firms = [(firm, field, city) for firm in _FIRMS.split() for field in range(len(roles)) for city in range(3)]
    employers = {
        f"E{number:03d}": f"{firm} {_FIELDS[roles[field]]}, {_CITIES[city]}"
        for number, (firm, field, city) in enumerate(firms, 1)
    }
    fields, cities = np.array([firm[1:] for firm in firms]).T
    draw = random.lognormal(0, 0.9, len(firms))
    opens = random.uniform(-120, _DAYS - 20, len(firms))
    closes = opens + random.uniform(120, 260, len(firms))

    seekers: dict[str, str] = {}
    events: list[Event] = []
    for user in range(1200):
        field, city = random.integers(len(roles)), random.integers(len(_CITIES))
        name = f"{random.choice(names)} {chr(ord('A') + random.integers(26))}."
        seekers[f"S{user + 1:04d}"] = f"{name}, {roles[field].lower()} in {_CITIES[city]}"
        fit = draw * np.where(fields == field, 1, 0.001) * np.where(cities == city, 1, 0.12)
        start = random.uniform(-60, _DAYS - 10)
        days = start + random.uniform(0, random.uniform(40, 150), 2 + int(random.lognormal(2.15, 0.6)))
        for day in np.sort(days[(days >= 0) & (days < _DAYS)]):
            chance = fit * ((opens <= day) & (day < closes))
            if chance.any():
                item = int(random.choice(len(firms), p=chance / chance.sum()))
                fit[item] = 0  # a pair matches once
                events.append((_START + int(day * DAY) // SECOND * SECOND, user, item))
    return _log(events, list(seekers), list(employers), employers | seekers)


def write_log(log: Log, path: str | Path) -> None:
    """Saves a log as CSV with the columns user, item, time, title."""
    items = log.items.decode(log.item)
    times, titles = [to_iso(time) for time in log.time.tolist()], [log.titles.get(item) for item in items]
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        write_csv([{"user": log.users.decode(log.user), "item": items, "time": times, "title": titles}], file)
