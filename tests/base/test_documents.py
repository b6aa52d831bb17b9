"""YAML past a limit is refused with its cause, and credentials read however they were saved."""

import asyncio

import pytest

from trimtab.base.documents import parse_documents
from trimtab.base.errors import InputError
from trimtab.cluster.client.credentials import TokenFile

NESTED = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" + "a," * 300_000 + "]", "has over 300,000 keys and values"),
        (f"a0: &a0 x\n{NESTED}", "remove its nested aliases"),
        (f"a: &a {'x' * 2**20}\nb: [{'*a,' * 20}]", "remove its nested aliases"),
    ],
    ids=["flat", "nested aliases", "aliases of a long text"],
)
def test_a_document_past_a_limit_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_documents(text, "the file")


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later_ones():
    text = "{<<: [{a: first, b: first}, {b: second, c: second}], a: own}"
    assert parse_documents(text, "the file") == [{"a": "own", "b": "first", "c": "second"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "token").write_bytes("abc\r\n".encode(encoding))
    headers = asyncio.run(TokenFile(path).authorize("GET", "", {}, None))
    assert headers == {"Authorization": "Bearer abc"}
