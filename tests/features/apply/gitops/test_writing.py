"""All files are written, or none."""

import errno
import os
from pathlib import Path

import pytest

from tests.features.apply.gitops.folders import deployment
from tests.features.recommend.output.samples import row
from trimtab.base.errors import SourceError
from trimtab.features.apply.workflow.file_writing import write_files

FILES = {"api.yaml": deployment(), "web.yaml": deployment(name="web")}


@pytest.fixture
def plan(folder):
    return folder.write(FILES).plan(row(), row("web"))


def test_a_file_keeps_its_mode_and_nothing_is_left_beside_it(folder, plan):
    (folder.root / "api.yaml").chmod(0o664)
    write_files(plan)
    assert (folder.root / "api.yaml").stat().st_mode & 0o777 == 0o664
    assert folder.contents() == {each.name: each.after.encode() for each in plan.files}


def test_an_edit_made_while_the_question_was_open_is_kept(folder, plan):
    before = folder.write({"web.yaml": FILES["web.yaml"] + "# mine\n"}).contents()
    with pytest.raises(SourceError, match=r"web\.yaml has changed since it was read"):
        write_files(plan)
    assert folder.contents() == before


@pytest.mark.parametrize(
    ("owner", "name", "failing"), [(os, "fsync", 3), (Path, "replace", 2)], ids=["stage", "swap"]
)
@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "No space"), SourceError), (KeyboardInterrupt(), KeyboardInterrupt)],
    ids=["full", "interrupted"],
)
def test_a_fault_at_the_second_file_leaves_the_first_as_it_was(
    folder, plan, monkeypatch, owner, name, failing, fault, raised
):
    before, real, calls = folder.contents(), getattr(owner, name), []

    def faulty(*arguments):
        calls.append(arguments)
        if len(calls) == failing:
            raise fault
        return real(*arguments)

    monkeypatch.setattr(owner, name, faulty)
    with pytest.raises(raised):
        write_files(plan)
    assert folder.contents() == before
