"""Print docs/configuration.md from the config's own classes."""

import json
from typing import Literal, get_args, get_origin

from pydantic import BaseModel, Field
from pydantic.fields import FieldInfo

from twotower.config import Config
from twotower.config.inputs import Source
from twotower.serving.request import EXPORT_K, EXPORT_OPTIONS, OPTIONS, Request, ValueKind

HEAD = """\
# Configuration

`twotower.toml` is found by `--config`, else by `TWOTOWER_CONFIG`, else in the current folder.
Relative paths start at the file. Unknown keys are errors. This much is a complete config:

```toml
store = "store"

[events]
path = "events.parquet"

[catalog]
path = "items.parquet"
text = ["title"]
categorical = ["categories", "brand"]
numeric = ["price"]
filterable = ["in_stock", "region"]
```

The tables from `[events]` to `[serve]` change what is built, so they are part of a version's id.
The others only place, judge or keep it. `[catalog]`, `[users]`, `[rank]` and `[export]` are off
unless the file has them; an empty `[rank]` or `[export]` turns that step on.

`TWOTOWER_CACHE` names the folder where readers keep copies of an object store's versions
(`~/.cache/twotower` by default). Credentials go in the environment, never in a URL.

`make docs` writes this page from the code, and a test fails if the two differ."""


def section_of(field: FieldInfo) -> type[BaseModel] | None:
    kind = next(iter(get_args(field.annotation)), field.annotation)
    return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None


def row(key: str, field: FieldInfo) -> str:
    assert field.description, f"{key} needs a docstring"
    default = "required" if field.is_required() else f"`{json.dumps(field.default)}`"
    meaning = " ".join(field.description.split())
    if get_origin(field.annotation) is Literal:
        meaning += f" One of {', '.join(f'`{json.dumps(v)}`' for v in get_args(field.annotation))}."
    return f"| `{key}` | {default.replace('`null`', '')} | {meaning} |"


def table(title: str, fields: dict[str, FieldInfo]) -> str:
    rows = [row(key, field) for key, field in fields.items()]
    return "\n".join(
        [f"## {title}", "", "| Key | Default | Meaning |", "| --- | --- | --- |", *rows]
    )


def request_rows() -> list[str]:
    """[export] also takes the options of a request, as far as TOML can spell them."""
    defaults = vars(Request(k=EXPORT_K))
    return [
        row(name, Field(defaults[name], description=OPTIONS[name].help))
        for name in EXPORT_OPTIONS
        if OPTIONS[name].kind is not ValueKind.FUNCTION
    ]


def page() -> str:
    top = Config.model_fields
    parts = [
        HEAD,
        table("Top level", {key: field for key, field in top.items() if not section_of(field)}),
        table("Any input: `[events]`, `[catalog]` and `[users]`", Source.model_fields),
    ]
    for name, field in top.items():
        if section := section_of(field):
            shared = Source.model_fields if issubclass(section, Source) else {}
            own = {key: one for key, one in section.model_fields.items() if key not in shared}
            parts.append(table(f"`[{name}]`", own))
        if name == "export":
            parts[-1] = "\n".join([parts[-1], *request_rows()])
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
