"""Nights that the checks of the input must refuse, and nights like them that they must not."""

import numpy as np
import pandas as pd
import pytest

from tests.nights import Shop, days_of, on_days, without_days

PASSES = set()


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def prefixed(table, column):
    return table.assign(**{column: "x" + table[column]})


# The log's end


@pytest.mark.parametrize("office_hours", [False, True])
@pytest.mark.parametrize("lag", [0, 0.4, 1, 3])
def test_a_steady_lag_passes_and_a_stall_is_refused_for_ever(shop, office_hours, lag):
    if office_hours:
        shop.keep_office_hours()
    for night in range(33, 40):
        assert shop.night(night, shop.until(night - lag)) == PASSES
    for night in (40, 47, 100):
        assert shop.night(night, shop.until(39 - lag)) == {"last day"}
    assert shop.night(101, shop.until(101 - lag)) == PASSES


@pytest.mark.parametrize("window", [3, 7, 14])
def test_a_short_window_passes_its_weekends_and_refuses_a_stall(shop, window):
    shop.keep_office_hours()
    shop.settings["window_days"] = window
    assert [shop.night(night) for night in range(33, 39)] == [PASSES] * 6
    if window > 3:
        assert shop.night(41, shop.until(38)) == {"last day"}


@pytest.mark.parametrize("office_hours", [False, True])
def test_a_day_that_ends_at_noon_is_refused_though_a_holiday_was_longer(shop, office_hours):
    if office_hours:
        shop.keep_office_hours()
    shop.events = without_days(shop.events, 15, 19)
    assert shop.night(37) == PASSES
    assert shop.night(38, shop.until(37.5)) == {"last day"}


def test_a_holiday_passes_once_the_log_has_had_one_as_long(shop):
    shop.events = without_days(without_days(shop.events, 36, 39), 70, 73)
    found = [shop.night(night) for night in (36, 38, 40, 70, 71, 73, 74)]
    assert found == [PASSES, {"last day"}, *[PASSES] * 5]
    assert shop.night(79, shop.until(74)) == {"last day"}


def test_stray_events_do_not_hide_a_stall(shop):
    assert shop.night(35) == PASSES
    strays = shop.traffic(["tester"], 6, 35, 38)
    assert shop.night(38, pd.concat([shop.until(35), strays])) == {"last day"}


@pytest.mark.parametrize("settings", [{}, {"window_days": 14}])
def test_a_monitor_that_orders_every_hour_never_ends_a_stalls_refusal(shop, settings):
    shop.settings = settings
    events = pd.concat([shop.until(35), shop.traffic(["monitor"], 24 * 55, 35, 90)])
    assert shop.night(35) == PASSES
    assert all("last day" in shop.night(night, events) for night in (36, 44, 50, 90))


def test_a_hole_among_the_new_days_is_refused_until_forced(shop):
    events = without_days(shop.events, 35, 60)
    assert shop.night(35) == PASSES
    assert shop.night(62, events) == shop.night(63, events) == {"missing days"}
    shop.force()
    assert shop.night(64, events) == PASSES
    assert shop.night(70, without_days(events, 65, 68)) == PASSES, "a long weekend"


def test_a_shop_reopens_after_a_first_holiday_that_the_nights_saw(shop):
    shop.events = without_days(shop.events, 35, 47)
    assert [shop.night(night) for night in (35, 47, 48)] == [PASSES, {"last day"}, PASSES]


def test_a_log_of_dates_passes_until_it_stalls(shop):
    shop.events["timestamp"] = shop.events.timestamp.dt.floor("D")
    assert shop.night(35) == shop.night(36) == PASSES
    assert shop.night(37, shop.until(36)) == {"last day"}


def test_the_hour_of_a_run_does_not_matter(shop):
    for night in (35.1, 35.9, 36.5, 37):
        assert shop.night(night, shop.until(int(night))) == PASSES


def test_one_force_accepts_a_new_lag_for_as_long_as_it_lasts(shop):
    assert shop.night(35) == PASSES and shop.night(36, shop.until(35)) == {"last day"}
    shop.force()
    assert shop.reembed(shop.items) == PASSES
    assert shop.night(37, shop.until(35)) == {"last day"}, "a forced night excuses no stall"
    assert shop.night(37, shop.until(36)) == shop.night(45, shop.until(44)) == PASSES
    assert shop.night(46) == PASSES and shop.night(47, shop.until(46)) == {"last day"}


def test_a_configured_lag_may_come_and_go(shop):
    shop.lag_hours = 48
    for night, lag in [(35, 0), (37, 2), (38, 0), (40, 2)]:
        assert shop.night(night, shop.until(night - lag)) == PASSES
    assert shop.night(41, shop.until(38)) == {"last day"}


@pytest.mark.parametrize("share", [0.3, 0.1])
def test_a_real_fall_in_traffic_passes(shop, share):
    quiet = on_days(shop.events, 35, 130).sample(frac=share, random_state=0)
    shop.events = pd.concat([shop.until(35), quiet])
    assert [shop.night(night) for night in (35, 36, 37, 50, 100)] == [PASSES] * 5


@pytest.mark.parametrize("row", [{"user_id": None}, {"item_id": "unheard of"}])
def test_a_bots_unusable_rows_pass_and_excuse_no_spoilt_day(shop, row):
    events = pd.concat([shop.events, shop.traffic(["bot"], 3800, 35, 36).assign(**row)])
    assert shop.night(35) == shop.night(36, events) == PASSES
    events.loc[(days_of(events) >= 36) & (events.index % 2 == 0), "user_id"] = None
    assert shop.night(37, events) == {"rows left out"}


@pytest.mark.parametrize(
    ("column", "settings"), [("user_id", {}), ("item_id", {}), ("user_id", {"window_days": 14})]
)
def test_new_days_whose_rows_cannot_be_used_are_refused_until_forced(shop, column, settings):
    shop.settings = settings
    spoilt = (days_of(shop.events) >= 35) & (shop.random.random(len(shop.events)) < 0.5)
    shop.events.loc[spoilt, column] = None if column == "user_id" else "unheard of"
    assert shop.night(35) == PASSES
    assert shop.night(36) == shop.night(60) == {"rows left out"}
    shop.force()
    assert shop.night(61) == PASSES


# The past

LOSSES = {
    "one day": (lambda e: without_days(e, 20, 21), {"past days"}),
    "half of a day": (lambda e: without_days(e, 3, 3.5), {"past days"}),
    "the first half": (lambda e: without_days(e, 0, 18), {"past days", "known items"}),
    "a third of the rows": (lambda e: e[e.index % 3 > 0], {"past days", "known items"}),
    "half of the users": (lambda e: e[e.user_id < "u3"], {"past days"}),
    "a few users": (lambda e: e[~e.user_id.str.endswith(("11", "22", "33"))], PASSES),
    "the oldest days": (lambda e: without_days(e, 0, 5), PASSES),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_the_past_may_not_go_missing_and_may_come_back(shop, loss):
    lose, failed = LOSSES[loss]
    assert shop.night(35) == PASSES
    assert shop.night(36, lose(shop.until(36))) == failed
    shop.force()
    assert shop.night(37, lose(shop.until(37))) == shop.night(38) == PASSES


def test_lost_days_stay_refused_though_the_log_grows_as_long_again(shop):
    assert shop.night(35) == PASSES
    for night in (46, 53, 90):
        assert "past days" in shop.night(night, on_days(shop.events, 18, night))


def test_a_log_of_two_calendar_months_is_told_to_set_a_window(shop):
    assert shop.night(59) == PASSES and shop.night(60, on_days(shop.events, 30, 60))
    assert any("window_days" in check.message for check in shop.checks if check.passed is False)
    shop.settings["window_days"] = 30
    assert shop.night(60, on_days(shop.events, 30, 60)) == PASSES


def test_past_purchases_may_not_vanish_while_their_views_stay(shop):
    shop.settings = {"type": "event", "types": {"view": 1, "buy": 5}}
    views, buys = shop.events.assign(event="view"), shop.events[::10].assign(event="buy")
    assert shop.night(35, pd.concat([views, buys])) == PASSES
    assert shop.night(36, pd.concat([views, on_days(buys, 35, 36)])) == {"known items"}
    assert any("'buy'" in check.message for check in shop.checks if check.passed is False)
    shop.settings["types"]["cart"] = 2  # which gives "view" another code
    assert shop.night(36, pd.concat([views, buys])) == PASSES


def test_a_lost_day_is_refused_though_its_users_never_came_on_another(shop):
    shop.events["user_id"] = shop.events.index.astype(str)
    assert shop.night(35) == PASSES
    assert shop.night(36, without_days(shop.events, 20, 21)) == {"past days"}


def test_a_log_with_few_users_a_day_is_judged_by_all_its_days(shop):
    shop.events = shop.events[::30]
    assert shop.night(60) == shop.night(61) == PASSES
    assert "past days" in shop.night(62, on_days(shop.events, 40, 62))


@pytest.mark.parametrize("window", [None, 14])
@pytest.mark.parametrize("night", [36, 45, 62, 125])
def test_only_the_last_two_days_are_refused_after_any_pause(shop, night, window):
    shop.settings = {"window_days": window} if window else {}
    assert shop.night(35) == PASSES
    assert shop.night(night, on_days(shop.events, night - 2, night)) & {"history", "past days"}
    assert shop.night(night) == PASSES


@pytest.mark.parametrize("days", [4, 30])
def test_a_log_that_keeps_a_fixed_number_of_days_passes(shop, days):
    shop.keep_office_hours()
    for night in (34, 35, 36, 37, 50, 120):
        assert shop.night(night, on_days(shop.events, night - days, night)) == PASSES


EXCESSES = {
    "twice": lambda shop: shop.until(36),
    "twice, a second later": lambda shop: shop.until(35.9).pipe(
        lambda events: events.assign(timestamp=events.timestamp + pd.Timedelta(seconds=1))
    ),
    "a bot": lambda shop: shop.traffic(["bot"], 4000, 35, 36),
    "a crawler on every day": lambda shop: shop.traffic(["bot"], 400, 0, 36),
    "80 crawlers": lambda shop: shop.traffic([f"bot{n}" for n in range(80)], 9000, 0, 36),
    "many bots": lambda shop: shop.traffic([f"bot{n}" for n in range(2000)], 3000, 34, 36),
}


@pytest.mark.parametrize("excess", EXCESSES)
def test_an_excess_that_went_live_may_be_mended(shop, excess):
    assert shop.night(35) == PASSES
    assert shop.night(36, pd.concat([shop.until(36), EXCESSES[excess](shop)])) == PASSES
    assert shop.night(37) == PASSES


def test_a_sale_day_may_come_and_leave_the_window(shop):
    shop.settings["window_days"] = 14
    sale = shop.traffic([f"new{n}" for n in range(4000)], 5000, 21, 22)
    shop.events = pd.concat([shop.events, sale])
    assert [shop.night(night) for night in (21, 22, 23, 35, 36)] == [PASSES] * 5


def test_item_ids_in_another_form_are_refused_until_forced(shop):
    failed = {"known items", "listed items"}
    events, items = (t.assign(item_id=t.item_id.str[1:]) for t in (shop.events, shop.items))
    assert shop.night(35) == PASSES
    assert shop.night(36, events, items) == shop.night(90, events, items) == failed
    shop.force()
    assert shop.night(91, events, items) == PASSES


@pytest.mark.parametrize("settings", [{}, {"window_days": 14}])
def test_item_ids_that_change_form_from_one_day_on_are_refused(shop, settings):
    shop.settings = settings
    events = pd.concat([shop.until(35), prefixed(on_days(shop.events, 35, 99), "item_id")])
    items = prefixed(shop.items, "item_id")
    assert shop.night(35) == PASSES
    assert shop.night(36, events, items) == shop.night(60, events, items) == {"listed items"}
    assert shop.night(36, events, prefixed(items, "title")) == PASSES, "a new collection"


def test_a_catalogue_whose_ids_alone_change_form_is_refused(shop):
    items = pd.concat([prefixed(shop.items[:150], "item_id"), shop.items[150:]])
    assert shop.night(35) == PASSES and shop.night(36, items=items) == {"listed items"}


@pytest.mark.parametrize(
    ("since", "failed"), [(0, {"known users", "returning users"}), (35, {"returning users"})]
)
def test_user_ids_in_another_form_are_refused_until_forced(shop, since, failed):
    events = pd.concat([shop.until(since), prefixed(on_days(shop.events, since, 99), "user_id")])
    assert shop.night(35) == PASSES
    assert shop.night(36, events) == shop.night(90, events) == failed
    shop.force()
    assert shop.night(91, events) == PASSES


def test_user_ids_that_are_dealt_anew_are_refused(shop):
    users = shop.events.user_id.unique()
    dealt = shop.events.user_id.map(dict(zip(users, shop.random.permutation(users), strict=True)))
    assert shop.night(35) == PASSES
    assert "known items" in shop.night(36, shop.events.assign(user_id=dealt))


# The catalogue

ODD = np.arange(200) % 2 == 1
RANDOM = np.random.default_rng(1)
COLUMNS = {
    "cents": ("price", lambda v: v * 100, "filter columns"),
    "cents for a third": ("price", lambda v: v.where(v.index % 3 > 0, v * 100), "filter columns"),
    "stock for prices": ("price", lambda v: RANDOM.integers(0, 15, 200) * 1.0, "filter columns"),
    "another currency": ("price", lambda v: (v * 0.85).round(2), "filter columns"),
    "new stock in grams": ("stock", lambda v: RANDOM.permutation(v) * 1000, "filter columns"),
    "lower case": ("region", lambda v: v.str.lower(), "filter columns"),
    "one label": ("region", lambda v: v.replace("North", "N"), "filter columns"),
    "one label of a list": (
        "sizes",
        lambda v: [["Small", *each[1:]] for each in v],
        "filter columns",
    ),
    "a flag inverted": ("in_stock", lambda v: ~v, "filter columns"),
    "seconds read as milliseconds": (
        "added",
        lambda v: pd.to_datetime(v.astype("int64") // 1000, utc=True),
        "filter columns",
    ),
    "all times a day later": ("added", lambda v: v + pd.Timedelta(days=1), None),
    "no prices": ("price", lambda v: v * np.nan, "filled columns"),
    "half of the titles": ("title", lambda v: v.where(ODD), "filled columns"),
    "no sizes": ("sizes", lambda v: [["S"]] + [[]] * 199, "filled columns"),
    "stock all 0": ("stock", lambda v: v * 0, "filled columns"),
    "stock nearly all 0": ("stock", lambda v: v.where(v.index % 7 == 0, 0), "filled columns"),
    "one title": ("title", lambda v: "n/a", "filled columns"),
    "nothing in stock": ("in_stock", lambda v: False, "filled columns"),
    "all in stock": ("in_stock", lambda v: True, None),
    "a sale": ("price", lambda v: v.where(v.index % 4 == 0, v / 2), None),
    "inflation": ("price", lambda v: v * 1.03, None),
    "new stock": ("stock", lambda v: RANDOM.integers(0, 15, 200) * 1.0, None),
    "a delivery": ("stock", lambda v: v.where(v > 5, 25), None),
    "all stock sells": ("stock", lambda v: (v - RANDOM.integers(1, 4, 200)).clip(0), None),
    "items change region": ("region", lambda v: RANDOM.permutation(v), None),
    "new titles": ("title", lambda v: v.str.upper(), None),
}


@pytest.mark.parametrize("change", COLUMNS)
def test_a_column_may_change_but_not_its_unit_or_spelling_nor_go_blank(shop, change):
    column, alter, check = COLUMNS[change]
    items = shop.items.assign(**{column: alter(shop.items[column])})
    assert shop.night(35) == PASSES
    failed = shop.night(36, items=items)
    assert check in failed if check else failed == PASSES
    assert all(column in each.message for each in shop.checks if each.name in failed)
    shop.force()
    assert shop.night(37, items=items) == PASSES


def test_blank_columns_may_be_mended_and_new_items_may_lack_values(shop):
    assert shop.night(35, items=shop.items.assign(stock=1.0, price=np.nan, region="?")) == PASSES
    assert shop.night(36) == PASSES
    bare = prefixed(shop.items, "item_id").assign(price=np.nan, region="East")
    assert shop.night(37, items=pd.concat([shop.items, bare])) == PASSES


def test_a_catalogue_may_lose_its_bestsellers_but_not_a_third_of_its_items(shop):
    assert shop.night(35) == PASSES and shop.night(36, items=shop.items[:130]) == {"catalogue size"}
    assert shop.night(36, items=shop.items[30:]) == PASSES


def test_a_rare_flag_may_go_off(shop):
    assert shop.night(35, items=shop.items.assign(in_stock=shop.items.index % 12 == 0)) == PASSES
    assert shop.night(36, items=shop.items.assign(in_stock=False)) == PASSES


def test_stray_items_may_leave_but_not_half_of_a_catalogue_of_unsold_ones(shop):
    unsold = prefixed(shop.items, "item_id")
    assert shop.night(35, items=pd.concat([shop.items, unsold[:80]])) == shop.night(36) == PASSES
    items = pd.concat([shop.items, unsold, prefixed(unsold, "item_id")])
    assert shop.night(37, items=items) == PASSES
    assert shop.night(38, items=items[:300]) == {"catalogue size"}


# The config


def test_what_the_config_asks_for_is_not_judged(shop):
    assert shop.night(60) == PASSES
    shop.settings["window_days"] = 10
    assert shop.night(61) == PASSES
    del shop.settings["window_days"]
    assert shop.night(62) == PASSES
    shop.settings["user"] = "household"
    shop.events["user_id"] = "h" + shop.events.user_id.str[-2:]
    assert shop.night(63) == PASSES
    for number, channel in enumerate(["web", "app"]):
        shop.settings["where"] = {"channel": channel}
        events = shop.events.assign(channel=np.resize(["web", "app"], len(shop.events)))
        assert shop.night(64 + number, events[events.channel == channel]) == PASSES


def test_other_types_are_judged_on_those_that_both_configs_name(shop):
    shop.events["event"] = np.resize(["view", "view", "buy"], len(shop.events))
    shop.settings = {"type": "event", "types": {"view": 1, "buy": 5}}
    assert shop.night(35) == PASSES
    shop.settings["types"] = {"buy": 1}
    assert shop.night(36, without_days(shop.events, 20, 22)) == {"past days"}
    assert shop.night(36) == PASSES


def test_guests_may_be_named_and_taken_for_people_again(shop):
    shop.events = pd.concat([shop.events[::100], shop.traffic(["0"], 3000, 0, 130)])
    for night, guests in enumerate([[], ["0"], []], 60):
        shop.settings["guests"] = guests
        assert shop.night(night) == PASSES


@pytest.mark.parametrize(
    "settings", [{}, {"user": "customer"}, {"window_days": 3}, {"where": {"channel": "web"}}]
)
def test_another_project_is_refused_though_it_numbers_its_users_and_items_alike(shop, settings):
    other = Shop(shop.folder, seed=1)
    assert shop.night(35) == PASSES
    shop.settings = settings
    events = other.events.assign(channel="web")
    assert "same project" in shop.night(36, events, other.items)


def test_another_project_is_refused_though_its_items_sell_on_the_same_dates(shop):
    other = Shop(shop.folder, seed=1)
    for each in (shop, other):
        each.events["timestamp"] = each.events.timestamp.dt.floor("D")
    assert shop.night(35) == PASSES
    shop.settings["user"] = "customer"
    assert "same project" in shop.night(36, other.events, other.items)
    assert shop.night(36, prefixed(shop.events, "user_id")) == PASSES


def test_a_reembed_may_change_the_titles_but_not_bring_another_shops_items(shop):
    assert shop.night(35) == PASSES
    assert shop.reembed(Shop(shop.folder, seed=1).items) == {"same project"}
    assert shop.reembed(prefixed(shop.items, "title")) == PASSES


def test_samples_of_large_versions_are_compared_on_the_ids_that_both_reach(shop, monkeypatch):
    for name, size in {"SAMPLED_EVENTS": 4000, "SAMPLED_ITEMS": 60, "BATCH_ROWS": 20}.items():
        monkeypatch.setattr(f"twotower.version.sample.{name}", size)
    assert shop.night(35) == shop.night(70, items=shop.items[20:]) == PASSES
    assert 4000 <= len(shop.live.events) < 4400 and 60 <= len(shop.live.items.keys) < 80
    assert shop.night(71, items=shop.items.assign(price=shop.items.price * 100)) == {
        "filter columns"
    }
    assert shop.night(71, without_days(shop.events, 40, 41)) == {"past days"}
    shop.settings["user"] = "visitor"
    assert shop.night(71, prefixed(shop.events, "user_id")) == PASSES
