"""The JSON Schema of `-o json`."""

from typing import Any

import msgspec

from trimtab.features.recommend.model.report import Report


def report_schema() -> dict[str, Any]:
    """Generates the schema from the types. It allows unknown keys, since more may be added."""
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **msgspec.json.schema(Report)}
