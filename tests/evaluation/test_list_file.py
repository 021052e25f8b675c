import pandas as pd
import pytest

from twotower.backtest.list_file import ListReader
from twotower.config.inputs import Events
from twotower.errors import InputError

EVENTS = Events(path="events", user="customer", item="sku")
LISTS = {"1": ["007", "12"], "2": ["12"]}


def read(file):
    return ListReader(str(file), EVENTS).lists(["1", "2", "3"])


@pytest.mark.parametrize(
    "text",
    [
        "user_id,item_id\n1,007\n2,12\n9,5\n1,12\n1,007\n",
        "\ufeffLists\r\n\r\nCustomer;SKU;Score\r\n1;12;0,9\r\n1;007;10,25\r\n2.0;12;1\r\n;;\r\n",
        "rank\tuser_id\titem_id\n10\t1\t12\n9\t1\t007\n1\t2\t12\n",
        "user_id,item_ids\n1,\"['007', '12']\"\n2,12\n3,\n",
        '{"user_id": 1, "item_ids": ["007", 12]}\n{"user_id": 2, "item_ids": [12]}\n',
    ],
)
def test_lists_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "lists").write_bytes(text.encode())
    assert read(tmp_path / "lists") == LISTS


def test_an_exports_columns_are_read(tmp_path):
    table = {"user_id": list(LISTS), "item_ids": list(LISTS.values()), "scores": [[2, 1], [1]]}
    pd.DataFrame(table).to_parquet(tmp_path / "part.parquet")
    assert read(tmp_path) == LISTS


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("who,what\n1,2\n", 'its columns are "who", "what".\nGive it a header with customer, sku'),
        ("user_id,item_id\n01,2\n", "no list for any user with hidden events"),
        ("user_id,item_id,rank\n1,2,1\n1,3,best\n", 'line 3, column "rank": "best".*\nCorrect it'),
        ("", "the file is empty.\nGive --lists a Parquet file"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, text, error):
    (tmp_path / "lists.csv").write_text(text)
    with pytest.raises(InputError, match=error):
        read(tmp_path / "lists.csv")
