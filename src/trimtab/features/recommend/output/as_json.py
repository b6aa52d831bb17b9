"""Renders `-o json`, whose data `-o yaml` shares, and generates its JSON Schema."""

from typing import Any

import msgspec

from trimtab.base.output.as_json import dumps
from trimtab.base.output.text import printable
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.model.study import Backtest


def render(report: Report) -> str:
    return dumps(as_data(report))


def render_for_a_log(report: Report) -> str:
    """Returns the same JSON with a line for each row, since a pod's log is limited in size."""
    data = as_data(report)
    rows = ",".join(f"\n    {dumps(row, one_line=True).rstrip()}" for row in data["containers"])
    key = '\n  "containers": ['
    return dumps(data | {"containers": []}).replace(key, f"{key}{rows}\n  ")


def render_backtest(backtest: Backtest) -> str:
    data = msgspec.to_builtins(backtest)
    data["cluster"]["name"] = printable(backtest.cluster.name)
    return dumps(data)


def as_data(report: Report) -> dict[str, Any]:
    """Converts the report to JSON's types, with whole numbers of bytes as integers."""
    data: dict[str, Any] = msgspec.to_builtins(report)
    data["cluster"]["name"] = printable(report.cluster.name)  # a path need not be Unicode
    summed = (data, *data["members"], *data["groups"])
    for part in (*(each["totals"] for each in summed), *data["containers"]):
        _make_bytes_whole(part)
    return data


def _make_bytes_whole(mapping: dict[str, Any], *, every_key: bool = False) -> None:
    for key, value in mapping.items():
        if type(value) is dict:
            _make_bytes_whole(value, every_key=key == "heap")
        elif (
            type(value) is float and (every_key or key.startswith("memory")) and value.is_integer()
        ):
            mapping[key] = int(value)


def report_schema() -> dict[str, Any]:
    """Returns the JSON Schema of a Report. It allows unknown keys, as releases may add some."""
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **msgspec.json.schema(Report)}
