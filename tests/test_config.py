import pytest

from twotower.config import load_config
from twotower.errors import InputError

SMALLEST = 'store = "store"\n[events]\npath = "in/events.csv"\n'
TYPED = SMALLEST + 'type = "event"\n'


def load(folder, text):
    (folder / "twotower.toml").write_text(text)
    return load_config(folder / "twotower.toml")


def test_relative_paths_start_at_the_file(tmp_path):
    config = load(tmp_path, SMALLEST)
    assert config.store == str(tmp_path / "store")
    assert config.workdir == str(tmp_path / "work")
    assert config.events.path == str(tmp_path / "in/events.csv")


def test_the_file_is_found_by_the_environment_or_the_current_folder(tmp_path, monkeypatch):
    expected = load(tmp_path, SMALLEST)
    monkeypatch.setenv("TWOTOWER_CONFIG", str(tmp_path / "twotower.toml"))
    assert load_config() == expected
    monkeypatch.delenv("TWOTOWER_CONFIG")
    monkeypatch.chdir(tmp_path)
    assert load_config() == expected


@pytest.mark.parametrize(
    ("serve", "expected"),
    [("", ["buy", "gift"]), ("exclude_seen = true", True), ('exclude_seen = ["VIEW"]', ["view"])],
)
def test_with_types_only_the_heaviest_rule_an_item_out_by_default(tmp_path, serve, expected):
    text = f"{TYPED}types = {{ view = 1, Gift = 6, buy = 6, return = -9 }}\n[serve]\n{serve}"
    assert load(tmp_path, text).exclude_seen == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALLEST + 'usr = "u"', r"unknown key events\.usr\. Did you mean user\?"),
        (SMALLEST + '[catalog]\npath = "x"\ntxt = []', r"catalog\.txt\. Did you mean text\?"),
        (SMALLEST + "[trian]", r"unknown key trian\. Did you mean train\?"),
        (SMALLEST + '[train]\nlogq = "yes"', r"train\.logq: .*'counts', 'streaming' or 'none'"),
        ('[events]\npath = "x"', "store is missing"),
        (SMALLEST + 'type = "event"', "events: type needs types"),
        (SMALLEST + "types = { view = 1 }", "events: types needs type"),
        (TYPED + "types = { view = 0, return = -1 }", "needs a weight over 0"),
        (TYPED + "types = { 4.5 = 1 }", 'needs quotes: "4.5"'),
        (TYPED + 'types = { 4 = 1, "4.0" = 2 }', '"4.0" is blank, or another spelling'),
        (TYPED + 'types = { a = 1 }\n[serve]\nexclude_seen = ["b"]', '"b", which is not in events'),
        ("store = store", "not valid TOML.*line 1"),
        (SMALLEST.replace('"store"', '"s3://key:secret@bucket"'), "store: .* credentials"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as error:
        load(tmp_path, text)
    assert "secret" not in str(error.value)
