"""Seeded random manifests and overlays, judged by another YAML reader and by Kustomize itself."""

import json
import random
import re

import pytest
import yaml

from tests.features.apply.gitops.folders import Folder
from tests.features.recommend.output.samples import row

FIELDS = [(side, resource) for side in ("requests", "limits") for resource in ("cpu", "memory")]
UNITS = {"cpu": "m", "memory": "Mi"}
COMMENT = re.compile(r"# note \d+")


def amount(chance, side, resource):
    return f"{chance.randrange(1, 500) + 500 * (side == 'limits')}{UNITS[resource]}"


def sizes(chance):
    found = {}
    for side, resource in chance.sample(FIELDS, chance.randrange(5)):
        found.setdefault(side, {})[resource] = amount(chance, side, resource)
    return found


def container(chance, name, **fields):
    fields = [("name", name), *fields.items()]
    if (resources := sizes(chance)) or chance.random() < 0.5:
        fields.append(("resources", resources))
    return dict(chance.sample(fields, len(fields)))


def workload(name, containers):
    spec = {"template": {"spec": {"containers": containers}}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def whole_workload(chance, name):
    return workload(name, [container(chance, each, image="app") for each in "ab"])


def spelled(chance, data, flow=0.12):
    """In any mixture of block and flow styles, quotes, indentation and comments."""

    def restyle(node, depth):
        if isinstance(node, yaml.ScalarNode):
            node.style = chance.choice([None, None, None, "'", '"'])
            return
        node.flow_style = depth > 0 and chance.random() < flow
        for child in node.value:
            restyle(child[1] if isinstance(child, tuple) else child, depth + 1)

    node = yaml.SafeDumper(None, sort_keys=False).represent_data(data)
    restyle(node, 0)
    text = yaml.serialize(node, Dumper=yaml.CDumper, indent=chance.choice([2, 3, 4]), width=100)
    remarks = ["", "", "", " # note {}", "\n# note {}", "\n", "  "]
    lines = enumerate(text.splitlines())
    return "".join(f"{line}{chance.choice(remarks).format(n)}\n" for n, line in lines)


def saved(chance, text):
    text = text.rstrip("\n") if chance.random() < 0.3 else text
    return text.replace("\n", chance.choice(["\n", "\r\n"]))


def resize(chance, document):
    """Changes the document's figures, and returns the rows that ask for that."""
    rows = []
    for position, each in enumerate(document["spec"]["template"]["spec"]["containers"]):
        resources = each["resources"] = each.get("resources") or {}
        now = {(side, name): (resources.get(side) or {}).get(name) for side, name in FIELDS}
        then = dict(now)
        for name in chance.sample(list(UNITS), chance.randrange(3)):
            then["requests", name] = amount(chance, "requests", name)
            limits = [now["limits", name], None, amount(chance, "limits", name)]
            then["limits", name] = chance.choice(limits)
        for (side, name), value in then.items():
            resources[side] = (resources.get(side) or {}) | {name: value}
        figures = (" ".join(value or "-" for value in one.values()) for one in (now, then))
        names = {"container": each["name"], "position": position}
        rows.append(row(document["metadata"]["name"], *figures, **names))
    return rows


def pruned(data):
    """To Kubernetes, an empty or null field is an absent one."""
    if isinstance(data, dict):
        return {key: value for key, each in data.items() if (value := pruned(each))}
    return list(map(pruned, data)) if isinstance(data, list) else data


def loaded(text):
    return list(yaml.load_all(text, yaml.CSafeLoader))


def other_words(text):
    """With their quotes, in their order."""
    ours = r"""['"]?\b(resources|requests|limits|cpu|memory|\d+m|\d+Mi)\b['"]?"""
    return re.findall(r"""[\w'"#/-]+""", re.sub(ours, "", text))


@pytest.mark.parametrize("seed", range(2))
def test_plain_files_get_the_wished_values_and_keep_all_else(folder, seed):
    chance, files, wished, rows = random.Random(seed), {}, {}, []
    for number in range(14):
        documents = [whole_workload(chance, f"w{number}-{n}") for n in range(2)]
        name = f"{number}.yaml"
        files[name] = saved(chance, "---\n".join(spelled(chance, each) for each in documents))
        rows += [row for each in documents for row in resize(chance, each)]
        wished[name] = pruned(documents)
    changed = folder.write(files).apply(*rows)
    for name, before in files.items():
        after = changed.get(name, before)
        assert pruned(loaded(after)) == wished[name]
        assert other_words(after) == other_words(before)
        assert after.count("\r\n") == (after.count("\n") if "\r" in before else 0)


def patch_entry(chance, files, place):
    if chance.random() < 0.6:
        names = chance.sample("ab", chance.randint(1, 2))
        body = workload("api", [container(chance, name) for name in names])
    else:
        at = f"/spec/template/spec/containers/{chance.randrange(2)}"
        field, value = chance.choice([("resources", sizes(chance)), ("image", "new")])
        body = [{"op": "add", "path": f"{at}/{field}", "value": value}]
    text = json.dumps(body, indent=2) if chance.random() < 0.2 else spelled(chance, body, 0)
    entry = "- target: {kind: Deployment}\n"
    if chance.random() < 0.5:
        return entry + "  patch: |\n" + "".join(f"    {line}\n" for line in text.splitlines())
    name = f"p{len(files)}.yaml"
    files[f"{place}/{name}"] = saved(chance, text)
    return f"{entry}  path: {name}\n"


def layered(chance):
    """A base and a middle layer under `shop`, one of which `staging` may share."""
    # Kustomize itself can fail on comments that it merges into flow style.
    files = {"base/api.yaml": saved(chance, spelled(chance, whole_workload(chance, "api"), 0))}
    layers = {"base": "api.yaml", "middle": "../base", "shop": "../middle"}
    if shared := chance.choice([None, "../base", "../middle"]):
        layers["staging"] = shared
    for place, below in layers.items():
        text = f"namespace: {place}\n" * (place in ("shop", "staging")) + f"resources: [{below}]\n"
        entries = [patch_entry(chance, files, place) for _ in range(chance.randrange(3))]
        text += "".join(["patches:\n", *entries]) if entries else ""
        files[f"{place}/kustomization.yaml"] = saved(chance, text)
    return files


@pytest.mark.parametrize("seed", range(1))
def test_kustomize_builds_the_wished_values_and_all_else_as_before(tmp_path, kustomize, seed):
    chance = random.Random(seed)
    folders = [Folder(tmp_path / str(n)).write(layered(chance)) for n in range(14)]
    tops = [each.root / name for each in folders for name in ("shop", "staging")]
    tops = [top for top in tops if top.exists()]
    wished = dict(zip(tops, map(loaded, kustomize(tops)), strict=True))
    edited = set()
    for folder in folders:
        rows, before = resize(chance, wished[folder.root / "shop"][0]), folder.contents()
        at = "." if chance.random() < 0.7 and folder.plan(*rows).complete else "shop"
        for name, text in folder.apply(*rows, at=at).items():
            assert COMMENT.findall(text) == COMMENT.findall(before[name].decode())
            edited.add(name.partition("/")[0])
    for top, built in zip(tops, kustomize(tops), strict=True):
        assert pruned(loaded(built)) == pruned(wished[top]), top
    assert edited == {"base", "middle", "shop"}
