import csv
import io
import json
import subprocess
import sys
from typing import get_args

import jsonschema
import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.features.recommend.output.samples import report, row, varied, without_data
from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.output.as_json import dumps
from trimtab.base.output.as_yaml import dump
from trimtab.base.resources import Amounts
from trimtab.features.recommend.model.report import TUNED, Cluster, Report, Status
from trimtab.features.recommend.options import FORMATS
from trimtab.features.recommend.output import render
from trimtab.features.recommend.output.as_json import report_schema
from trimtab.features.recommend.output.as_markdown import figures


def holding(text, **fields):
    names = {"namespace": text, "container": text, "notes": {"change-at": text}}
    return report(
        row(text, status="starved", **names),
        row(text, kind=text, target=None, **names),
        cluster=Cluster(source="file", name=text),
        notes=(Note(text, text),),
        **fields,
    )


def test_importing_the_package_loads_no_format():
    code = "import sys, trimtab.features.recommend.output; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"yaml", "rich", "msgspec", "numpy", "jinja2"}.intersection(loaded)


def test_an_unknown_format_is_refused_with_the_choices():
    with pytest.raises(InputError, match="table, wide"):
        render(varied(), "xml")


def test_an_edited_horizon_stays_text():
    settings = {"strategy": "trimtab", "cpu_risk": 0.05, "memory_risk": 0.02, "horizon": "\x1b[2J"}
    assert r"for \x1b[2J" in render(
        msgspec.structs.replace(varied(), settings=settings), "wide", width=200
    )


@pytest.mark.parametrize("one_line", [True, False])
def test_the_json_of_live_commands_holds_no_control_character(one_line):
    text = dumps(Note("code", "a\x9b\u202eb"), one_line=one_line)
    assert text.isascii() and json.loads(text)["message"] == "a\x9b\u202eb"
    assert (text.count("\n") == 1) == one_line


@pytest.mark.parametrize("format", FORMATS)
def test_control_characters_never_reach_the_terminal(format):
    text = render(holding("a\x1b[2J\r\n\x07\x7f\x85\x9b\u202e\u2028b", complete=False), format)
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("format", ["table", "wide", "markdown", "html", "patch", "crane"])
def test_the_demo_and_an_incomplete_report_say_so_even_when_empty(format):
    marked = render(report(cluster=Cluster(source="demo", name="demo"), complete=False), format)
    assert "DEMO" in marked
    assert "INCOMPLETE" in marked
    assert "DEMO" not in render(varied(), format)
    assert "INCOMPLETE" not in render(varied(), format)


def test_json_reads_back_as_the_same_report_with_whole_bytes():
    text = render(varied(), "json")
    assert msgspec.json.decode(text, type=Report) == varied()
    assert '"memory": 268435456\n' in text
    assert '"memory_max": 272629760,' in text


def test_yaml_holds_the_same_data_as_json():
    assert yaml.safe_load(render(varied(), "yaml")) == json.loads(render(varied(), "json"))


@given(
    st.text()
    | st.from_regex(r"[-+.0-9:_eExomGi]{1,6}|null|No|~|a: b|a #b", fullmatch=True)
    | st.floats(allow_nan=False)
    | st.integers()
    | st.booleans()
)
def test_any_value_survives_yaml(value):
    assert yaml.safe_load(dump({"key": [value]})) == {"key": [value]}


def test_the_schema_allows_new_keys_but_not_wrong_values():
    data = json.loads(render(varied(), "json"))
    data["later"] = data["containers"][0]["later"] = 1
    jsonschema.validate(data, report_schema())
    data["containers"][0]["current"]["requests"]["cpu"] = "100m"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data, report_schema())


def test_csv_has_cores_and_bytes_and_leaves_the_unknown_empty():
    known, unknown = csv.DictReader(io.StringIO(render(report(row(), without_data()), "csv")))
    assert known["recommended_cpu_request"] == "0.25"
    assert known["current_memory_request"] == "1073741824"
    assert unknown["cpu_p95"] == unknown["current_cpu_limit"] == ""
    assert unknown["note_codes"] == "no-data"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(1)", " =1", "\t=1", "a;=1+1"])
@pytest.mark.parametrize("separator", ",;")
def test_no_csv_cell_is_a_formula(text, separator):
    lines = csv.reader(io.StringIO(render(holding(text), "csv")), delimiter=separator)
    assert not [cell for line in lines for cell in line if cell.strip().startswith(tuple("=+-@"))]


@pytest.mark.parametrize(
    "text", ["a|b", "`<img src=x>`", "[a](http://b)", "*a* _b_ ~~c~~", "# a", "- a", "12. a", "a\\"]
)
def test_users_text_adds_no_markup_to_markdown(text):
    def structure(name):
        parser = MarkdownIt().enable(["table", "strikethrough"])
        blocks = parser.parse(render(holding(name), "markdown"))
        tokens = [token for block in blocks for token in (block, *(block.children or ()))]
        return [token.type for token in tokens if token.type != "text"]

    assert structure(text) == structure("plain")


def test_markdown_notifies_nobody():
    assert "@team" not in render(report(notes=(Note("any", "Ask @team."),)), "markdown")


def test_patch_has_a_document_only_where_a_strategic_merge_is_safe():
    rows = [
        row("api"),
        row("same", then="1 1Gi"),
        row("canary", kind="Rollout", api_version="argoproj.io/v1alpha1"),
        row("db", target=None, notes={"change-at": "Change it in Postgres/db."}),
    ]
    text = render(report(*rows), "patch")
    assert [each["metadata"]["name"] for each in yaml.safe_load_all(text)] == ["api"]
    assert "# kubectl patch rollout.argoproj.io/canary -n shop --type json -p '" in text
    assert "#   Change it in Postgres/db.\n" in text


@pytest.mark.parametrize("status", get_args(Status))
def test_every_format_handles_every_status(status):
    one = report(row(status=status, now="100m 1Gi"))
    for format in FORMATS:
        shows = "250m" if format in ("patch", "crane") else status
        assert shows in render(one, format, color=True), format
    assert f"1 {status}" in render(one, "table")


@pytest.mark.parametrize("format", ["table", "wide", "markdown", "html", "patch", "crane"])
def test_a_report_from_a_file_says_that_no_cluster_was_checked(format):
    from_file = report(row(), cluster=Cluster(source="file", name="usage.csv"))
    assert "no cluster was read" in render(from_file, format)
    assert "no cluster was read" not in render(report(row()), format)


def test_a_patch_from_thin_history_says_so():
    assert "# Provisional" in render(report(row(provisional=True)), "patch")
    assert "# Provisional" not in render(report(row()), "patch")


def test_a_patch_that_a_full_quota_withholds_is_listed_with_the_reason():
    text = render(report(row(target=None, notes={"quota-full": "Make room."})), "patch")
    assert "requests.cpu 1 -> 250m" in text
    assert "Make room." in text


def test_memory_that_a_tuning_leaves_alone_is_not_shown_as_unknown():
    tuned = row(now="1 32Mi", then="500m 32Mi", estimate=Amounts(0.5))
    assert figures(report(tuned, settings={TUNED: True}), tuned) == ["1 → 500m", "32Mi", ""]
    assert figures(report(tuned), tuned)[1] == "32Mi → ?"
