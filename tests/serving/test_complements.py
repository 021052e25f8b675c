"""`goes_with`, in a shop with planted complements.

Each dish has four mains and four sides. A basket has one main and two sides of a dish, and mostly
the bestsellers. Users with an even number take sides 0 and 1 and a sauce, the others 2 and 3.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from tests.project import START, TASTES, Project, day
from twotower import Retriever
from twotower.errors import DamagedError, InputError
from twotower.serving.http.app import create_app
from twotower.serving.request import Request

BESTSELLERS = ["bananas", "milk", "petrol"]
MAIN = "garden-main-0"


def sides(dish, numbers=range(4)):
    return {f"{dish}-side-{number}" for number in numbers}


def make_items():
    """No one has bought a main with the number 4."""
    ids = [f"{dish}-main-{n}" for dish in TASTES for n in range(5)]
    ids += [side for dish in TASTES for side in sorted(sides(dish))]
    ids += [*BESTSELLERS, *(f"sauce-{n}" for n in range(8))]
    items = pd.DataFrame({"item_id": ids, "price": 1.0})
    kinds = items.item_id.str.replace(r"-\d", "", regex=True)
    in_stock = ~items.item_id.str.endswith("side-3")
    return items.assign(title=kinds.str.replace("-", ""), taste=kinds, in_stock=in_stock)


def make_events():
    rng, events = np.random.default_rng(0), []
    for user in range(400):
        for week, dish in enumerate(rng.choice(TASTES, 3, replace=False)):
            basket = [f"{dish}-main-{rng.integers(4)}", *sides(dish, [[0, 1], [2, 3]][user % 2])]
            basket += [item for item in BESTSELLERS if rng.random() < 0.7]
            basket += [] if user % 2 else [f"sauce-{rng.integers(8)}"]
            time = START + pd.Timedelta(days=7 * week, minutes=25 * user)
            events += [(f"u{user}", item, time) for item in sorted(basket)]
    return pd.DataFrame(events, columns=["user_id", "item_id", "timestamp"])


@pytest.fixture(scope="module")
def night(spark, tmp_path_factory):
    shop = Project.create(tmp_path_factory.mktemp("dishes"), make_events(), make_items())
    reply = shop.cli("run", "--as-of", day(21))
    if reply["outcome"] != "promoted":  # so small a log's bestsellers are hard to beat
        shop.cli("promote", reply["version"], "--force")
    return shop


@pytest.fixture
def shop(night, tmp_path):
    return Project(shutil.copytree(night.folder, tmp_path / "shop"))


@pytest.fixture(scope="module")
def ask(night):
    with Retriever(night.config.store) as retriever:
        yield retriever.recommend


@pytest.mark.parametrize("dish", TASTES)
def test_a_main_gives_its_sides_and_neither_bestsellers_nor_other_mains(ask, dish):
    assert set(ask(goes_with=[f"{dish}-main-1"], k=4).item_ids) == sides(dish)


def test_each_item_of_a_cart_brings_its_complements(ask):
    found = ask(goes_with=[MAIN, "milk", "pets-main-2"], k=8, reasons=True)
    assert set(found.item_ids) == sides("garden") | sides("pets")
    causes = [MAIN if item in sides("garden") else "pets-main-2" for item in found.item_ids]
    assert [reason.item_id for reason in found.reasons] == causes


def test_a_user_gets_the_complements_of_users_like_them(ask):
    def lead_of_side_0(**user):
        found = ask(goes_with=[MAIN], **user)
        scores = dict(zip(found.item_ids, found.scores, strict=True))
        return scores["garden-side-0"] - scores["garden-side-2"]

    sauces = [f"sauce-{n}" for n in range(8)]
    assert lead_of_side_0(history=sauces) > lead_of_side_0() + 0.1
    for user in make_events().query(f"item_id == '{MAIN}'").user_id[:6]:
        own = sides("garden", [[0, 1], [2, 3]][int(user[1:]) % 2])
        assert set(ask(goes_with=[MAIN], user_id=user, k=2, exclude_seen=False).item_ids) == own
        assert not own & set(ask(goes_with=[MAIN], user_id=user).item_ids)


def test_an_item_that_no_one_has_bought_gets_the_complements_of_those_like_it(ask):
    assert set(ask(goes_with=["music-main-4"], k=4).item_ids) == sides("music")


@pytest.mark.parametrize("more", [{}, {"exact": True}, {"diversity": 0.5}, {"explore": 2}])
def test_every_item_that_qualifies_comes_back_and_no_other(ask, more):
    options = {"where": {"in_stock": True}, "exclude": ["garden-side-0"], "exclude_seen": False}
    found = ask(goes_with=[MAIN, "nowhere", MAIN], history=["never"], **options, **more)
    expected = set(make_items().query("in_stock").item_id) - {MAIN, "garden-side-0"}
    assert sorted(found.item_ids) == sorted(expected)
    assert found.item_ids[0] in sides("garden", [1, 2])
    assert found.unknown_items == ["never", "nowhere"]


def test_caps_and_places_for_new_items_hold(ask):
    found = ask(goes_with=[MAIN], k=10, max_per={"taste": 1}, explore=1, candidates=10).item_ids
    assert found[0] in sides("garden") and any(item.endswith("main-4") for item in found)
    assert make_items().set_index("item_id").taste[found].nunique() == 10


def test_with_no_known_item_the_list_is_the_users_own(ask):
    expected = ask(user_id="u1", k=5).item_ids
    assert ask(user_id="u1", goes_with=["nowhere"], k=5).item_ids == expected
    assert ask(user_id="u1", goes_with=[], k=5).item_ids == expected


@pytest.mark.parametrize(
    "options", [{"goes_with": MAIN}, {"goes_with": [7]}, {"goes_with": [MAIN], "similar_to": MAIN}]
)
def test_a_bad_request_names_the_option(ask, options):
    with pytest.raises(InputError, match="goes_with"):
        ask(**options)


def test_the_cli_http_and_a_mixed_batch_give_pythons_answer(night, ask):
    options = {"goes_with": [MAIN, "milk"], "k": 10, "reasons": True}
    expected = ask(**options).as_dict()
    reply = night.cli("recommend", "--goes-with", f"{MAIN},milk", "--reasons")
    assert json.loads(reply.out) == expected
    with TestClient(create_app(night.config.store)) as client:
        assert client.post("/recommend", json=options).json() == expected
    with Retriever(night.config.store) as retriever:
        first, second = retriever.recommend_batch([Request(**options), Request(user_id="u1")])
    assert (first.as_dict(), second.item_ids) == (expected, ask(user_id="u1").item_ids)


def test_an_update_withdraws_a_complement_and_its_new_item_has_some(shop):
    (shop.folder / "changes.csv").write_text(
        "item_id,listed,title,taste\ngarden-side-0,false,,\nnew,true,gardenmain,garden-main\n"
    )
    assert shop.cli("update", shop.folder / "changes.csv").status == 0
    for item in (MAIN, "new"):
        found = shop.ask(goes_with=[item], reasons=True)
        assert set(found.item_ids[:3]) == sides("garden", [1, 2, 3]) and not found.unknown_items
        assert not {item, "garden-side-0"} & set(found.item_ids)
        assert {reason.item_id for reason in found.reasons} == {item}


def test_a_reembed_that_renumbers_the_rows_keeps_the_complements(shop, ask):
    items = make_items()
    shop.write("items.parquet", pd.concat([items, items[-6:].assign(item_id=list("abcdef"))]))
    assert shop.cli("reembed")["outcome"] == "promoted"
    before, after = ask(goes_with=[MAIN], k=4), shop.ask(goes_with=[MAIN], k=4)
    assert after.version != before.version
    assert (after.item_ids, after.scores) == (before.item_ids, pytest.approx(before.scores))


def test_damaged_baskets_are_found_before_they_are_served(shop):
    file = Path(shop.store.path(shop.live), "baskets", "weights.npy")
    damaged = file.read_bytes()[:-1] + b"\x7f"
    file.unlink()
    file.write_bytes(damaged)
    with pytest.raises(DamagedError, match="baskets"):
        shop.ask(goes_with=[MAIN])


def test_a_version_without_baskets_answers_as_if_the_items_ended_the_history(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    old, options = Project(tmp_path), {"k": 10, "rank": False, "exclude_seen": True}
    found = old.ask(history=["00012"], goes_with=["00011"], **options)
    assert found == old.ask(history=["00012", "00011"], **options) and not found.unknown_items
