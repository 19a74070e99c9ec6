import pytest

from ensue import EnsueError, Recommender
from tests.commands import ensue, refused
from tests.engine import shop

ITEMS = shop.catalogue(64)
USERS = [
    {
        "user": f"u{number}",
        "likes": shop.CATEGORIES[number % 3] if number % 5 else None,
        "budget": 4 + number % 4 * 4,
        "avoids": [["red"], ["big", "new"], []][number % 3],
        "opt_in": "yes" if number % 2 else "no",
    }
    for number in range(12)
]


def is_affordable(item, user):
    return item["price"] is not None and item["price"] <= user["budget"]


MEANINGS = {
    "category = user.likes": lambda item, user: item["category"] == user["likes"],
    "user.likes != category": lambda item, user: user["likes"] not in (None, item["category"]),
    "category IN ('spoons', user.likes)": lambda item, user: item["category"] in ("spoons", user["likes"]),
    "price <= user.budget": is_affordable,
    "USER.Budget >= price": is_affordable,
    "tags NOT HAS user.avoids": lambda item, user: not set(item["tags"]) & set(user["avoids"]),
    "user.avoids HAS tags": lambda item, user: bool(set(item["tags"]) & set(user["avoids"])),
    "user.opt_in OR category = 'tea'": lambda item, user: user["opt_in"] == "yes" or item["category"] == "tea",
    "user.likes IS NULL OR category IN user.likes": lambda item, user: user["likes"] in (None, item["category"]),
}


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("profiles") / "model.ensue"
    model = Recommender("transitions", {"smoothing": 1})
    model.fit(shop.events(users=14), items=ITEMS, users=USERS, split="none", repeats="allow").save(path)
    return path


def lists_of(table):
    return table.groupby("user")["item"].apply(list).to_dict()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("condition", MEANINGS)
def test_each_user_gets_what_meets_the_condition_for_them(model_file, condition):
    model = Recommender.load(model_file)
    names = [user["user"] for user in USERS]
    plain = lists_of(model.recommend(names, k=64))
    filtered = lists_of(model.recommend(names, k=64, filter=condition))
    boosted = lists_of(model.recommend(names, k=64, boost={condition: 1e6}))
    for user in USERS:
        name = user["user"]
        wanted = [item for item in plain[name] if MEANINGS[condition](ITEMS[int(item[1:])], user)]
        assert filtered.get(name, []) == wanted == model.recommend(name, k=64, filter=condition)["item"].tolist()
        assert set(boosted[name][: len(wanted)]) == set(wanted)


def test_a_blank_or_missing_profile_says_why_its_list_is_empty(model_file):
    for user in ("u0", "u13", "nobody"):
        output = ensue("recommend", model_file, "--user", user, "--filter", "category = user.likes", "--format", "csv")
        assert not output.rows and "The user has no likes" in output.err


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("category = user.like", "no user column 'like'. Did you mean 'likes'"),
        ("price < user.likes", "cannot be compared"),
        ("user.likes = user.budget", "with one other"),
        ("user.budget", "more than true and false"),
        ("category < user.likes", "holds text"),
    ],
)
def test_mistakes_are_refused_whoever_asks(model_file, condition, words):
    with pytest.raises(EnsueError, match=words):
        Recommender.load(model_file).recommend("nobody", filter=condition)


def test_a_model_without_profiles_names_the_remedy(counts_file):
    assert "--users" in refused("recommend", counts_file, "--user", "u1", "--filter", "category = user.likes")


def test_a_user_filter_chooses_who_gets_a_list(model_file):
    output = ensue("recommend", model_file, "--all", "--user-filter", "opt_in", "--format", "csv")
    assert set(output.column("user")) == {f"u{number}" for number in range(1, 12, 2)}
    assert "6 of 14 users" in output.err
    assert set(Recommender.load(model_file).recommend_all(user_filter="NOT opt_in AND budget < 5")["user"]) == {
        "u0",
        "u4",
        "u8",
    }
    assert "--all" in refused("recommend", model_file, "--user", "u1", "--user-filter", "opt_in")
