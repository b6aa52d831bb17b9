"""A saved report, as people edit it."""

import json

import msgspec
import pytest

from tests.features.apply.gitops.folders import conversion
from tests.features.recommend.output.samples import report, resources, row, varied
from trimtab.base.errors import InputError
from trimtab.features.recommend.readers import saved_report

ROW = row("api", "1 1Gi 2 2Gi", "250m 300Mi 2 2Gi")
TEXT = json.dumps(msgspec.to_builtins(report(ROW)), indent=2)
CPU, MEMORY = '"cpu": 0.25', '"memory": 314572800.0'


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "report.json"
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return saved_report.read_report(path)

    return read


def as_data(*rows):
    return json.loads(msgspec.json.encode(report(*rows)))


def edited(**sides):
    data = as_data(ROW)
    for side, figures in sides.items():
        data["containers"][0]["recommended"].setdefault(side, {}).update(figures)
    return data


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_reads_back_as_it_was_saved(read, encoding):
    text = msgspec.json.format(msgspec.json.encode(varied())).decode()
    assert read(text.replace("\n", "\r\n").encode(encoding)) == varied()


def test_a_report_that_was_saved_as_cp1252_keeps_its_rows(read):
    assert (
        read(TEXT.replace("prod-eu", "café").encode("cp1252")).containers == read(TEXT).containers
    )


@pytest.mark.parametrize(
    ("edits", "figures"),
    [
        ({"requests": {"cpu": "300m", "memory": " 0.5Gi "}}, "300m 512Mi 2 2Gi"),
        ({"requests": {"cpu": 2, "memory": 5e8}}, "2 500M 2 2Gi"),
        ({"requests": {"cpu": 0.1 + 0.2}}, "300m 300Mi 2 2Gi"),
        ({"limits": {"cpu": None, "memory": "300Mi"}}, "250m 300Mi - 300Mi"),
    ],
)
def test_figures_may_be_numbers_or_quantities(read, edits, figures):
    assert read(edited(**edits)).containers[0].recommended == resources(figures)


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({"requests": {"cpu": 250}}, 'which is 250 cores; write "250m" for millicores'),
        ({"requests": {"cpu": "0,25"}}, "not a quantity"),
        ({"requests": {"cpu": True}}, "not a quantity"),
        ({"requests": {"cpu": 0}}, "not above zero"),
        ({"requests": {"cpu": None}}, 'a request is never removed; write "1" to keep it'),
        ({"requests": {"cpu": "250Mi"}}, "more than any node has"),
        ({"requests": {"memory": 512}}, "only 512 in bytes"),
        ({"requests": {"memory": "512m"}}, "write it with its unit"),
        ({"requests": {"memory": "512MB"}}, "not a quantity"),
        ({"requests": {"memory": "-1Gi"}}, "not above zero"),
        ({"requests": {"memory": "3Gi"}}, "request of 3Gi is above its limit of 2Gi"),
        ({"limits": {"memory": "100Mi"}}, "request of 300Mi is above its limit of 100Mi"),
        ({"requests": {"mem": "1Gi"}}, "takes cpu and memory, not 'mem'"),
        ({"limit": {"memory": "1Gi"}}, "did you mean 'limits'"),
    ],
)
def test_a_doubtful_figure_is_refused_with_its_row(read, edits, cause):
    with pytest.raises(InputError, match=r"report\.json: row 1 \(shop/api/app\)") as refusal:
        read(edited(**edits))
    assert cause in str(refusal.value)


def test_a_deleted_limit_is_not_taken_for_a_removal(read):
    data = as_data(ROW)
    del data["containers"][0]["recommended"]["limits"]
    with pytest.raises(InputError, match='write "2" to keep it, or null to remove the limit'):
        read(data)


TYPOS = {
    "it is empty": "",
    "it is not JSON": "version: 1",
    "is set twice": TEXT.replace(CPU, f'{CPU}, "cpu": 0.5'),
    "NaN is not a usable number": TEXT.replace(CPU, '"cpu": NaN'),
    "not a usable number": TEXT.replace(CPU, '"cpu": ' + "9" * 5000),
    "did you mean 'recommended'": TEXT.replace('"recommended"', '"recomended"'),
    "put it back as it was": TEXT.replace('"main"', '"Main"'),
    "lacks a time zone": TEXT.replace('00:00Z"', '00:00"'),
    "half of a surrogate pair": TEXT.replace('"main"', r'"\ud800"'),
    "from a newer trimtab": TEXT.replace('"version": 1', '"version": 2'),
    'it lacks "version"': "[]",
    "it nests over": "[" * 100_000,
}


@pytest.mark.parametrize(("cause", "text"), TYPOS.items(), ids=list(TYPOS))
def test_a_typo_is_named(read, cause, text):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("typo", ['"memory": 300Mi', f"{MEMORY} // mine", '"memory": “300Mi”'])
def test_invalid_json_is_refused_with_its_line_and_the_next_step(read, typo):
    line = TEXT[: TEXT.index(MEMORY)].count("\n") + 1
    with pytest.raises(InputError, match=f"not JSON .* line {line} column .*; correct it there"):
        read(TEXT.replace(MEMORY, typo))


def test_a_missing_or_oversized_file_is_refused(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        saved_report.read_report(tmp_path / "missing.json")
    monkeypatch.setattr(saved_report, "MAX_BYTES", len(TEXT) - 1)
    with pytest.raises(InputError, match="save a few namespaces with -n"):
        read(TEXT)


def test_keys_of_a_later_release_are_ignored(read):
    data = as_data(ROW) | {"carbon": 3}
    data["containers"][0]["owner_team"] = "payments"
    assert read(data) == report(ROW)


def test_a_copied_row_counts_once_unless_it_differs(read):
    assert read(as_data(ROW, ROW)).containers == (ROW,)
    with pytest.raises(InputError, match=r"row 2 .* same container as row 1"):
        read(as_data(ROW, row()))


@pytest.mark.parametrize(("then", "kept"), [("250m 1Gi", 1), ("1 300Mi", 0)])
def test_a_conversion_goes_with_the_request_that_needed_it(read, then, kept):
    scaled = row(then=then, conversions=(conversion(),))
    assert len(read(as_data(scaled)).containers[0].conversions) == kept
