"""Where each wish goes: where the value is decided or, if others depend on that, in a patch."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from trimtab.base.notes import some_of
from trimtab.features.apply.logic.gitops.catalog import Catalog, Found
from trimtab.features.apply.logic.gitops.desired import Wishes
from trimtab.features.apply.logic.gitops.editing import Edits, is_rewritable
from trimtab.features.apply.logic.gitops.library import Library
from trimtab.features.apply.logic.gitops.nodes import Left, Node, Route
from trimtab.features.apply.logic.gitops.objects import HPA
from trimtab.features.apply.logic.gitops.overrides import as_merge, as_operations, known_depth
from trimtab.features.apply.logic.gitops.spelling import Data


class Misplaced(Left):
    """The value can't be changed where it is, but a new patch could override it."""


class Users:
    """Which deployed objects each written node ends up in, once for every use."""

    def __init__(self, library: Library, catalog: Catalog, deployed: Iterable[Found]) -> None:
        self._library, self._catalog = library, catalog
        self._users: dict[Node, list[Found]] = defaultdict(list)
        for found in deployed:
            manifest = found.manifest
            if manifest.kind != "CustomResourceDefinition":
                nodes = [*manifest.tree.walk(), *(p for p in manifest.patches if p.items)]
                library.spend(len(nodes) // 4)
                merges = {patch for patch in manifest.patches if patch.mapping}
                for node in (*nodes, *merges.difference(nodes)):
                    self._users[node].append(found)

    def obstacle(self, node: Node, owner: Found, uses: int = 1) -> str:
        """Why the node can't be edited for `owner`, which wants the same for `uses` of its uses."""
        assert node.source
        users = self._users[node]
        if len(users) > uses:
            others = [each for each in users if each.build is not owner.build]
            if others:
                return f"is shared with {some_of([*dict.fromkeys(self._catalog.names(others))], 3)}"
            names = [f"{u.manifest.kind} {u.manifest.name}" for u in users if u != owner]
            if names:
                return f"is shared with {some_of([*dict.fromkeys(names)], 3)}"
            return "is shared, through an anchor, with another field or container"
        if not self._library.holds(node.source.path):
            return "is outside the folder"
        if node.fixed or (node.text and not is_rewritable(node)):
            return "is written with a tag, escapes or folded lines"
        return ""


class Placer:
    """The edits for one object."""

    def __init__(self, library: Library, users: Users, found: Found, edits: Edits) -> None:
        self._library, self._users, self._found, self._edits = library, users, found, edits
        self._manifest, self._tree = found.manifest, found.manifest.tree

    def place(self, wishes: Wishes) -> None:
        for route in wishes:
            self._check_keys(route)
        sites = {route: self._site(route, wishes) for route in wishes}
        blocked = {route: site for route, site in sites.items() if site[1]}
        # A patch replaces an HPA's whole list of metrics, so no part may be changed below it.
        later = list(wishes if blocked and self._manifest.kind == HPA else blocked)
        if later and not self._override({route: wishes[route] for route in later}):
            route, (node, obstacle) = next(iter(blocked.items()))
            what = "/".join(map(str, route[-2:])).replace("/", ".")
            raise Misplaced(
                f"{self._library.place(node)} decides {what} for {self._manifest.kind} "
                f"{self._manifest.name}, and {obstacle}."
            )
        for route, (node, _) in sites.items():
            if route not in later:
                self._edit(node, route, wishes[route])

    def _check_keys(self, route: Route) -> None:
        for depth, step in enumerate(route):
            for part in self._tree.at(*route[:depth]).parts:
                keys = [entry.key for entry in part.entries if entry.key.value == step]
                if len(keys) > 1:
                    raise Left(f"{self._library.place(keys[1])} sets {step} twice. Keep one.")

    def _site(self, route: Route, wishes: Wishes) -> tuple[Node, str]:
        """The scalar to rewrite, or the mapping to add to or remove from; and what forbids it."""
        leaf, value = self._tree.at(*route), wishes[route]
        if leaf.text and value is not None:
            uses = sum(self._tree.at(*each) is leaf and wishes[each] == value for each in wishes)
            return leaf, self._users.obstacle(leaf, self._found, uses)
        depth = known_depth(self._tree, route)
        parts, key = self._tree.at(*route[:depth]).parts, str(route[depth])
        holders = [part for part in parts if part.at(key).value is not None]
        if value is None:
            if not holders or not (entry := holders[-1].entry(key)) or entry.value is not leaf:
                return leaf, "can't be removed there"
            # Only a null hides what an earlier layer sets.
            site = leaf if len(holders) > 1 else holders[0]
            shared = self._users.obstacle(leaf, self._found)
            return site, shared or self._users.obstacle(holders[-1], self._found)
        if holders:
            return holders[-1], "is undone by a later patch"
        sites = [(part, self._room_in(part, key)) for part in reversed(parts)]
        return next((site for site in sites if not site[1]), sites[0])

    def _room_in(self, mapping: Node, key: str) -> str:
        entry = mapping.entry(key)
        obstacle = self._users.obstacle(mapping, self._found)
        return obstacle or (self._users.obstacle(entry.value, self._found) if entry else "")

    def _edit(self, node: Node, route: Route, value: str | None) -> None:
        if node.text:
            self._edits.values[node] = value
        elif value is None:
            self._edits.removed.setdefault(node, []).append(str(route[-1]))
        else:
            place: Any = self._edits.added.setdefault(node, {})
            for step in route[known_depth(self._tree, route) : -1]:
                place = place.setdefault(step, {})
            place[route[-1]] = value

    def _override(self, wishes: Wishes) -> bool:
        """In the last patch that only this object gets, if no later one sets the values."""
        deciding = {self._tree.at(*route) for route in wishes}
        for patch in reversed(self._manifest.patches):
            decides = not deciding.isdisjoint(patch.walk())
            if not self._users.obstacle(patch, self._found):
                if patch.items:
                    self._edits.appended[patch] = as_operations(self._manifest, wishes)
                    return True
                if not decides and not self._manifest.custom:
                    self._graft(patch, as_merge(self._manifest, wishes))
                    return True
            if decides:
                break
        return False

    def _graft(self, node: Node, data: Data) -> None:
        if obstacle := self._users.obstacle(node, self._found):
            raise Misplaced(f"The patch at {self._library.place(node)} {obstacle}.")
        if isinstance(data, list):
            named = {each.at("name").text: each for each in node.items}
            for item in data:
                assert isinstance(item, dict)
                if (name := str(item.get("name"))) in named:
                    self._graft(named[name], {k: v for k, v in item.items() if k != "name"})
                else:
                    self._edits.appended.setdefault(node, []).append(item)
        elif isinstance(data, dict):
            for key, value in data.items():
                if node.at(key).value is None:
                    _deepen(self._edits.added.setdefault(node, {}), {key: value})
                else:
                    self._graft(node.at(key), value)
        else:
            self._edits.values[node] = data


def _deepen(into: dict[str, Data], more: dict[str, Data]) -> None:
    for key, value in more.items():
        if isinstance(old := into.get(key), dict) and isinstance(value, dict):
            _deepen(old, value)
        else:
            into[key] = value
