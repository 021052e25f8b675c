import pytest

from twotower.config import load_config
from twotower.errors import InputError

SMALLEST = 'store = "store"\n[events]\npath = "in/events.csv"\n'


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
    ("text", "message"),
    [
        (SMALLEST + 'usr = "u"', r"unknown key events\.usr\. Did you mean user\?"),
        (SMALLEST + '[catalog]\npath = "x"\ntxt = []', r"catalog\.txt\. Did you mean text\?"),
        (SMALLEST + "[trian]", r"unknown key trian\. Did you mean train\?"),
        (SMALLEST + '[train]\nlogq = "yes"', r"train\.logq: .*'counts', 'streaming' or 'none'"),
        ('[events]\npath = "x"', "store is missing"),
        ("store = store", "not valid TOML.*line 1"),
        (SMALLEST.replace('"store"', '"s3://key:secret@bucket"'), "store: .* credentials"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as error:
        load(tmp_path, text)
    assert "secret" not in str(error.value)
