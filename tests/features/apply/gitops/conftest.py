import os
import subprocess
from collections import defaultdict

import pytest
import yaml

from tests.cli.conftest import run  # noqa: F401
from tests.features.apply.gitops.folders import Folder
from tests.lab.kubelab.tools import bin_dir


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path.resolve() / "repository")


@pytest.fixture
def kustomize(tmp_path):
    """What the real Kustomize builds of each folder. One process builds them all, to save time."""
    kubectl = bin_dir() / "kubectl"
    if not kubectl.exists():
        give_up = pytest.fail if os.environ.get("TRIMTAB_REQUIRE_LAB") == "1" else pytest.skip
        give_up("kubectl is not installed: run `tests/lab/cluster install`")

    def write(place, **settings):
        place.mkdir(parents=True, exist_ok=True)
        (place / "kustomization.yaml").write_text(yaml.dump(settings))

    def build(folders):
        top, keys = tmp_path / "all", [f"n{number}" for number in range(len(folders))]
        for key, folder in zip(keys, folders, strict=True):
            write(top / key, namespace=key, resources=[os.path.relpath(folder, top / key)])
        write(top, resources=keys)
        done = subprocess.run([kubectl, "kustomize", top], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        built = defaultdict(list)
        for each in yaml.load_all(done.stdout, yaml.CSafeLoader):
            built[each["metadata"].pop("namespace")].append(each)
        return [yaml.dump_all(built[key], Dumper=yaml.CSafeDumper) for key in keys]

    return build
