"""Setting values anywhere in a Helm values file, and where new keys go among comments."""

import textwrap

import pytest

from tests.features.apply.gitops.folders import container, deployment
from tests.features.apply.gitops.test_kustomize import BASE, K, overlay
from tests.features.recommend.output.samples import row
from trimtab.features.apply.logic.gitops import parsing, yaml_edits

CPU = ("resources", "requests", "cpu")
SET = "resources:\n  requests:\n    cpu: 5m\n"
EXAMPLES = "  # For example:\n  # limits:\n  #   cpu: 1\n"
VALUES = {
    "empty": ("", SET),
    "comments": ("# mine\n\n# too\n", "# mine\n\n# too\n" + SET),
    "a document marker": ("---\n", "---\n" + SET),
    "a null document": ("null\n", SET),
    "an empty mapping": ("{}\n", SET),
    "examples": (f"resources: {{}}\n{EXAMPLES}\na: b\n", f"{SET}{EXAMPLES}\na: b\n"),
    "omitted": ("resources:\na: b\n", SET + "a: b\n"),
    "null": ("resources: ~ # mine\n", SET.replace(":", ": # mine", 1)),
    "missing": ("a:\n  b: c\n  # d: e\n", "a:\n  b: c\n  # d: e\n" + SET),
    "after a block scalar": ("a: |\n  b\n", "a: |\n  b\n" + SET),
    "a kept block scalar": ("a: |+\n  b\n\n", SET + "a: |+\n  b\n\n"),
    "an empty list": ("resources: []\n", SET),
    "a comment above {}": ("resources:\n  # mine\n  {}\n", SET.replace(":", ":\n  # mine", 1)),
    "set": (SET.replace("5m", "1"), SET),
}


def edited(text, values, inside=None):
    root = parsing.parse_values(parsing.SourceFile("/values.yaml", text))
    root = parsing.parse_inline_values(root.at(*inside)) if inside else root
    return yaml_edits.spliced(text, yaml_edits.set_values(root, values))


@pytest.mark.parametrize("end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(("before", "after"), VALUES.values(), ids=VALUES)
def test_a_value_is_set_in_a_file_and_in_a_block_scalar(before, after, end):
    def within(text):
        return f"helm:\n  values: |\n{textwrap.indent(text, '    ')}#     - old\n  z: 1\n"

    in_file = edited(before.replace("\n", end), {CPU: "5m"})
    assert in_file == after.replace("\n", end if before else "\n")
    in_block = edited(within(before).replace("\n", end), {CPU: "5m"}, ("helm", "values"))
    assert in_block == within(after).replace("\n", end)


def test_an_empty_string_of_values_becomes_a_block():
    after = edited('values: "" # mine\n', {CPU: "5m"}, ("values",))
    assert after == "values: | # mine\n" + textwrap.indent(SET, "  ")


def test_values_are_removed_hidden_and_added_together():
    values = {("a", "b"): None, ("a", "c"): yaml_edits.NULL, ("d", "x"): "1m", ("d", "y/z"): "2m"}
    assert edited("a:\n  b: 1\n  c: '2'\n", values) == "a:\n  c: null\nd:\n  x: 1m\n  y/z: 2m\n"


@pytest.mark.parametrize("text", ["resources: small\n", SET.replace("5m", "!!int 1"), "- a\n"])
def test_what_cannot_take_a_value_is_refused(text):
    with pytest.raises(yaml_edits.CannotSplice):
        edited(text, {CPU: "5m"})


@pytest.mark.parametrize(
    "ending",
    [
        "components:\n# - ../a\n#- ../b\n",
        "components:\n  # - ../a\n\n  # Not yet:\n  # - ../b\n",
        "components: []\n#  - ../a\n# (until the upgrade)\n",
        "images:\n- name: a\n  # newTag: b\n# - name: c\n#   newTag: d\n",
        "patches:\n- path: p.yaml\n  # target:\n  #   kind: Service\n",
    ],
)
def test_a_new_patch_does_not_part_a_list_from_its_comments(folder, ending):
    files = BASE | overlay(ending, {"p.yaml": "{apiVersion: v1, kind: A, metadata: {name: a}}"})
    changed = folder.write(files).apply(row(), at="prod")
    assert changed[f"prod/{K}"].startswith(files[f"prod/{K}"])


def test_a_new_key_goes_between_a_lists_comments_and_the_next_items(folder):
    ours, theirs = "args:\n- a\n# - b\n", "      # The proxy\n      - name: proxy\n"
    text = deployment(container(ours))
    (after,) = folder.write({"a.yaml": text + theirs}).apply(row(now="- -")).values()
    assert after.startswith(text) and after.endswith(theirs)
