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


def amount(rng, side, resource):
    return f"{rng.randrange(1, 500) + 500 * (side == 'limits')}{UNITS[resource]}"


def sizes(rng):
    found = {}
    for side, resource in rng.sample(FIELDS, rng.randrange(5)):
        found.setdefault(side, {})[resource] = amount(rng, side, resource)
    return found


def container(rng, name, **fields):
    fields = [("name", name), *fields.items()]
    if (resources := sizes(rng)) or rng.random() < 0.5:
        fields.append(("resources", resources))
    return dict(rng.sample(fields, len(fields)))


def workload(name, containers):
    spec = {"template": {"spec": {"containers": containers}}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def whole_workload(rng, name):
    return workload(name, [container(rng, each, image="app") for each in "ab"])


def as_yaml(rng, data, flow=0.12):
    """In any mixture of block and flow styles, quotes, indentation and comments."""

    def restyle(node, depth):
        if isinstance(node, yaml.ScalarNode):
            node.style = rng.choice([None, None, None, "'", '"'])
            return
        node.flow_style = depth > 0 and rng.random() < flow
        for child in node.value:
            restyle(child[1] if isinstance(child, tuple) else child, depth + 1)

    node = yaml.SafeDumper(None, sort_keys=False).represent_data(data)
    restyle(node, 0)
    text = yaml.serialize(node, Dumper=yaml.CDumper, indent=rng.choice([2, 3, 4]), width=100)
    remarks = ["", "", "", " # note {}", "\n# note {}", "\n", "  "]
    lines = enumerate(text.splitlines())
    return "".join(f"{line}{rng.choice(remarks).format(n)}\n" for n, line in lines)


def saved(rng, text):
    text = text.rstrip("\n") if rng.random() < 0.3 else text
    return text.replace("\n", rng.choice(["\n", "\r\n"]))


def resize(rng, document):
    """Changes the document's figures, and returns the rows that ask for that."""
    rows = []
    for position, each in enumerate(document["spec"]["template"]["spec"]["containers"]):
        resources = each["resources"] = each.get("resources") or {}
        now = {(side, name): (resources.get(side) or {}).get(name) for side, name in FIELDS}
        then = dict(now)
        for name in rng.sample(list(UNITS), rng.randrange(3)):
            then["requests", name] = amount(rng, "requests", name)
            limits = [now["limits", name], None, amount(rng, "limits", name)]
            then["limits", name] = rng.choice(limits)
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
def test_plain_files_get_the_expected_values_and_keep_all_else(folder, seed):
    rng, files, expected, rows = random.Random(seed), {}, {}, []
    for number in range(14):
        documents = [whole_workload(rng, f"w{number}-{n}") for n in range(2)]
        name = f"{number}.yaml"
        files[name] = saved(rng, "---\n".join(as_yaml(rng, each) for each in documents))
        rows += [row for each in documents for row in resize(rng, each)]
        expected[name] = pruned(documents)
    changed = folder.write(files).apply(*rows)
    for name, before in files.items():
        after = changed.get(name, before)
        assert pruned(loaded(after)) == expected[name]
        assert other_words(after) == other_words(before)
        assert after.count("\r\n") == (after.count("\n") if "\r" in before else 0)


def patch_entry(rng, files, place):
    if rng.random() < 0.6:
        names = rng.sample("ab", rng.randint(1, 2))
        body = workload("api", [container(rng, name) for name in names])
    else:
        at = f"/spec/template/spec/containers/{rng.randrange(2)}"
        field, value = rng.choice([("resources", sizes(rng)), ("image", "new")])
        body = [{"op": "add", "path": f"{at}/{field}", "value": value}]
    text = json.dumps(body, indent=2) if rng.random() < 0.2 else as_yaml(rng, body, 0)
    entry = "- target: {kind: Deployment}\n"
    if rng.random() < 0.5:
        return entry + "  patch: |\n" + "".join(f"    {line}\n" for line in text.splitlines())
    name = f"p{len(files)}.yaml"
    files[f"{place}/{name}"] = saved(rng, text)
    return f"{entry}  path: {name}\n"


def layered(rng):
    """A base and a middle layer under `shop`, one of which `staging` may share."""
    # Kustomize itself can fail on comments that it merges into flow style.
    files = {"base/api.yaml": saved(rng, as_yaml(rng, whole_workload(rng, "api"), 0))}
    layers = {"base": "api.yaml", "middle": "../base", "shop": "../middle"}
    if shared := rng.choice([None, "../base", "../middle"]):
        layers["staging"] = shared
    for place, below in layers.items():
        text = f"namespace: {place}\n" * (place in ("shop", "staging")) + f"resources: [{below}]\n"
        entries = [patch_entry(rng, files, place) for _ in range(rng.randrange(3))]
        text += "".join(["patches:\n", *entries]) if entries else ""
        files[f"{place}/kustomization.yaml"] = saved(rng, text)
    return files


@pytest.mark.parametrize("seed", range(1))
def test_kustomize_builds_the_expected_values_and_all_else_as_before(tmp_path, kustomize, seed):
    rng = random.Random(seed)
    folders = [Folder(tmp_path / str(n)).write(layered(rng)) for n in range(14)]
    tops = [each.root / name for each in folders for name in ("shop", "staging")]
    tops = [top for top in tops if top.exists()]
    expected = dict(zip(tops, map(loaded, kustomize(tops)), strict=True))
    edited = set()
    for folder in folders:
        rows, before = resize(rng, expected[folder.root / "shop"][0]), folder.contents()
        at = "." if rng.random() < 0.7 and folder.plan(*rows).complete else "shop"
        for name, text in folder.apply(*rows, at=at).items():
            assert COMMENT.findall(text) == COMMENT.findall(before[name].decode())
            edited.add(name.partition("/")[0])
    for top, built in zip(tops, kustomize(tops), strict=True):
        assert pruned(loaded(built)) == pruned(expected[top]), top
    assert edited == {"base", "middle", "shop"}
