"""The diff shows keys, names and figures, and nothing that may be a credential."""

import textwrap

import pytest

from tests.features.apply.gitops.folders import NOW, container, deployment
from tests.features.apply.gitops.test_heap_flags import env, java
from tests.features.recommend.output.samples import row
from trimtab.features.apply.logic.gitops import parsing, yaml_edits
from trimtab.features.apply.model.file_plan import FileChange, FilePlan
from trimtab.features.apply.output.file_changes import diff

CPU = ("resources", "cpu")
SIZE = "resources:\n  cpu: 1\n"


@pytest.mark.parametrize(
    "text",
    [
        "args:\n- |\n  hunter2:\n" + NOW,
        "args:\n- >-\n  name: hunter2\n" + NOW,
        'args:\n- "a\n  hunter2: {\n  "\n' + NOW,
        NOW.replace("1000m", "1000m # hunter2"),
    ],
)
def test_text_beside_a_containers_sizes_is_hidden(folder, text):
    shown = diff(folder.write({"a.yaml": deployment(container(text))}).plan(row()))
    assert "cpu: 250m" in shown and "hunter2" not in shown


def test_a_variable_that_reads_as_yaml_is_hidden_around_its_heap_flags(folder):
    text = deployment(container(env("|\n    hunter2:\n      -Xms2g -Xmx2g") + NOW))
    shown = diff(folder.write({"a.yaml": text}).plan(java()))
    assert "-Xmx200m" in shown and "hunter2" not in shown


def diff_of(text, path, value="250m", inside=None):
    root = parsing.parse_values(parsing.SourceFile("/values.yaml", text))
    root = parsing.parse_inline_values(root.at(inside)) if inside else root
    splices = sorted(yaml_edits.set_values(root, {path: value}))
    edits = tuple((each.start, each.end, each.text) for each in splices)
    after = yaml_edits.spliced(text, splices)
    file = FileChange(path="", name="", encoding="utf-8", before=text, after=after, edits=edits)
    return diff(FilePlan((file,), ()))


VALUES = {
    "a flow mapping": ("{password: hunter2, resources: {cpu: 1}}\n", CPU),
    "a flow mapping that gains a key": ("db: {pin: 424242, hunter2}\n", ("db", *CPU)),
    "a comment": ("resources: {} # hunter2\n# hunter2:\n", CPU),
    "a name": (f"auth:\n  name: hunter2\n  type: hunter2\n{SIZE}", CPU),
    "a number": (f"pin: 424242\nmemory: hunter2\n{SIZE}", CPU),
    "an address as a key": (f"https://me:hunter2@git.invalid:\n{SIZE}", CPU),
    "a block scalar": (f"config: |\n  hunter2:\n  cpu: 424242\n{SIZE}", CPU),
    "an unusual key": ("token: hunter2\nshare: 100m\n", ("share",)),
    "parameters": (
        "set:\n- {name: pin, value: '424242'}\n- {name: a.cpu, value: 1m, b: hunter2}\n",
        ("set", 1, "value"),
    ),
}


@pytest.mark.parametrize("inside", [None, "values"], ids=["in a file", "in a block scalar"])
@pytest.mark.parametrize(("text", "path"), VALUES.values(), ids=VALUES)
def test_only_the_figure_is_shown_of_helm_values(text, path, inside):
    text = f"values: |\n{textwrap.indent(text, '  ')}" if inside else text
    shown = diff_of(text, path, inside=inside)
    assert "250m" in shown and "hunter2" not in shown and "424242" not in shown


def test_only_the_figure_is_shown_of_a_list_of_settings():
    shown = diff_of("set: a.cpu=1,key=hunter2\n", ("set",), "a.cpu=250m,key=hunter2")
    assert shown.splitlines()[3:] == ["-… cpu=1 …", "+… cpu=250m …"]


def test_values_in_a_block_scalar_show_their_keys():
    shown = diff_of("values: |\n  resources:\n    cpu: 1 # mine\n", CPU, inside="values")
    assert shown.splitlines()[3:] == [
        " values: |",
        "   resources:",
        "-    cpu: 1 # …",
        "+    cpu: 250m # …",
    ]
