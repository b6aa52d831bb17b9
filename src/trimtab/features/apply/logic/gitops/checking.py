"""The proof of a set of edits: build everything again, and find exactly the wishes granted."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.catalog import Found, plain_build
from trimtab.features.apply.logic.gitops.desired import Wishes
from trimtab.features.apply.logic.gitops.editing import Splice, spliced
from trimtab.features.apply.logic.gitops.kustomize import Build, Kustomize
from trimtab.features.apply.logic.gitops.library import Library
from trimtab.features.apply.logic.gitops.nodes import same
from trimtab.features.apply.logic.gitops.overrides import granted


class Change(NamedTuple):
    """All of one workload's edits."""

    wishes: Mapping[Found, Wishes]
    splices: Sequence[Splice]

    @property
    def paths(self) -> set[str]:
        return {each.path for each in self.splices}


def splices_by_path(changes: Iterable[Change]) -> dict[str, list[Splice]]:
    splices = defaultdict(set)
    for change in changes:
        for each in change.splices:
            splices[each.path].add(each)
    return {path: sorted(splices[path]) for path in sorted(splices)}


def faulty(library: Library, builds: Iterable[Build], changes: Mapping[int, Change]) -> set[int]:
    """The changes that may be to blame for a result other than the wished one."""
    edited = splices_by_path(changes.values())
    texts = {path: spliced(library.source(path).text, each) for path, each in edited.items()}
    after = library.edited(texts)
    if broken := {path for path in texts if not _parses(after, path)}:
        return {key for key, change in changes.items() if change.paths & broken}
    owners = {found: key for key, change in changes.items() for found in change.wishes}
    kustomize, wrong = Kustomize(after), []
    for old in builds:
        new = kustomize.build(old.path) if old.kustomized else plain_build(after, old.path)
        for index, before in enumerate(old.manifests):
            found = Found(old, index)
            wishes = changes[owners[found]].wishes[found] if found in owners else {}
            if len(new.manifests) != len(old.manifests) or not (
                (now := new.manifests[index]).names == before.names
                and now.doubt == before.doubt
                and same(now.tree, granted(before.tree, wishes))
            ):
                wrong.append(found)
    if blamed := {owners[found] for found in wrong if found in owners}:
        return blamed
    nodes = [node for each in wrong for node in (each.manifest.written, *each.manifest.patches)]
    paths = {node.source.path for node in nodes if node.source}
    paths |= {layer for each in wrong for layer in each.build.layers}
    blamed = {key for key, change in changes.items() if change.paths & paths}
    return blamed or (set(changes) if wrong else set())


def _parses(library: Library, path: str) -> bool:
    try:
        library.documents(path)
    except InputError:
        return False
    return True
