"""Changing a heap flag on a real API server, with `apply` and with the commands of `-o patch`."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.fleet.servers import program
from tests.features.apply.shop import app, said, url
from tests.features.apply.test_rollout import killed, until
from trimtab.features.recommend.output import render
from trimtab.features.recommend.readers.saved_report import read_report

MI = 2**20
OPTIONS = "-Ddb.password=hunter2  -Xms2g -Xmx2g\n-Dnote='a b'"
RESIZED = OPTIONS.replace("2g", "640m")
OLD, NEW = "1 3Gi - 3Gi", "1 1Gi - 1Gi"
IN_VARIABLE = {"field": "env", "variable": "JAVA_TOOL_OPTIONS"}


def java(options=OPTIONS, size=OLD):
    env = [{"name": "FIRST", "value": "1"}, {"name": "JAVA_TOOL_OPTIONS", "value": options}]
    return app(size, env=env)


def want_heap(shop, size=NEW, location=IN_VARIABLE, flags=("-Xmx", "-Xms"), new="640m"):
    changes = [{"location": location, "old": f"{e}2g", "new": f"{e}{new}"} for e in flags]
    heap = {"runtime": "jvm", "current": 2048 * MI, "recommended": 640 * MI}
    heap |= {"least_limit": 900 * MI, "changes": changes}
    shop.want(size)
    shop.edit(lambda report: report["containers"][0].update(heap=heap))


def container(shop, web):
    return shop.get(web)["spec"]["template"]["spec"]["containers"][0]


def options_of(shop, web):
    return container(shop, web)["env"][1]["value"]


def change(shop, web, **fields):
    containers = [container(shop, web) | fields]
    shop.api.patch(url(web), {"spec": {"template": {"spec": {"containers": containers}}}})


def test_plain_apply_rolls_the_heap_out_in_one_write_and_stores_only_the_flag(shop):
    web, pod = shop.deploy(java())
    before = shop.get(web)
    want_heap(shop)
    shop.edit(lambda report: report["containers"][0]["usage"].update(memory_max=2200 * MI))
    done = shop.apply()
    assert (done.status, options_of(shop, web), shop.sizes(web)) == (0, RESIZED, NEW)
    assert "below-peak" not in done.out
    assert shop.get(web)["metadata"]["generation"] == before["metadata"]["generation"] + 1
    assert shop.sizes(pod) == OLD
    assert "+ app heap in JAVA_TOOL_OPTIONS: -Xmx640m" in done.out
    assert "trimtab" not in [e["manager"] for e in shop.get(web)["metadata"]["managedFields"]]
    assert "Nothing to change" in shop.apply().out
    undone = shop.undo()
    assert (undone.status, shop.get(web)["spec"]) == (0, before["spec"])
    paths = (f"/api/v1/namespaces/{shop.name}/events", "/api/v1/configmaps")
    stored = [json.dumps(shop.api._api.send("GET", path)) for path in paths]
    assert all("-Xmx640m" in each for each in stored)
    assert "hunter2" not in "".join([*stored, done.out, done.err, undone.out])


def test_a_heap_in_an_argument_changes_even_if_no_size_does(shop):
    web, _ = shop.deploy(app(OLD, command=["java"], args=["-Xmx2g", "-jar", "app.jar"]))
    want_heap(shop, OLD, {"field": "args"}, ["-Xmx"])
    assert (shop.apply().status, container(shop, web)["args"][0]) == (0, "-Xmx640m")
    assert (shop.undo().status, container(shop, web)["args"][0]) == (0, "-Xmx2g")


def test_a_typed_in_place_mode_leaves_the_pods_and_the_heap_alone(shop):
    web, pod = shop.deploy(java())
    want_heap(shop)
    done = shop.apply("--mode", "in-place")
    assert (done.status, options_of(shop, web), shop.sizes(pod)) == (3, OPTIONS, OLD)
    assert "Its heap changes" in said(done)


@pytest.mark.parametrize("since", [OPTIONS.replace("x2g", "x2500m"), f"{OPTIONS} -Xmx3g", ""])
def test_a_heap_that_changed_since_the_report_leaves_the_workload_alone(shop, since):
    web, _ = shop.deploy(java())
    want_heap(shop)
    change(shop, web, env=java(since)["env"])
    done = shop.apply()
    assert (done.status, shop.sizes(web)) == (3, OLD)
    assert "changed the heap setting of app" in said(done)


def test_no_limit_is_cut_under_a_heap_that_was_set_since_the_report(shop):
    web, _ = shop.deploy(OLD)
    shop.want(NEW)
    change(shop, web, **java())
    assert (shop.roll().status, shop.sizes(web)) == (3, OLD)


def test_a_pod_with_an_earlier_heap_than_its_template_is_not_resized(shop):
    web, pod = shop.deploy(java())
    change(shop, web, **java(RESIZED))
    shop.want("1 1Gi - 4Gi")
    assert "another heap setting than its template" in said(shop.apply())
    assert shop.sizes(pod) == OLD


def test_a_rollback_restores_the_heap(shop):
    web, _ = shop.deploy(java())
    want_heap(shop, OLD)
    with ThreadPoolExecutor(1) as thread:
        applying = thread.submit(shop.apply, observe="20s")
        until(lambda: options_of(shop, web) == RESIZED)
        shop.spawn(web, "new", killed())
        assert "It was rolled back" in said(applying.result())
    assert options_of(shop, web) == OPTIONS


def test_undo_keeps_a_new_password_and_never_restores_a_heap_under_a_lowered_limit(shop):
    web, _ = shop.deploy(java())
    want_heap(shop, "1 1Gi - 3Gi")
    assert shop.apply().status == 0
    change(shop, web, **java(RESIZED, NEW))
    assert (shop.undo().status, options_of(shop, web)) == (3, RESIZED)
    change(shop, web, **java(RESIZED.replace("hunter2", "other"), "1 1Gi - 3Gi"))
    assert (shop.undo().status, options_of(shop, web)) == (0, OPTIONS.replace("hunter2", "other"))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"size": "1 700Mi - 700Mi"}, 'write at least "900Mi"'),
        ({"new": "640m -Dother=1"}, "do more than resize a heap"),
    ],
)
def test_an_unsafe_edit_to_a_report_is_refused(shop, edit, cause):
    web, _ = shop.deploy(java())
    want_heap(shop, **edit)
    done = shop.apply()
    assert (done.status, shop.sizes(web)) == (2, OLD)
    assert cause in " ".join(done.err.split())


def test_no_limit_is_added_that_helm_would_keep_while_it_restores_the_heap(shop):
    web, _ = shop.deploy(java(size="1 1Gi"), labels={"app.kubernetes.io/managed-by": "Helm"})
    want_heap(shop)
    done = shop.apply()
    assert (done.status, options_of(shop, web)) == (3, OPTIONS)
    assert "would restore the larger heap" in said(done)


def run_patch_command(shop):
    text = render(read_report(shop.file), "patch")
    (command,) = (line[2:] for line in text.splitlines() if line.startswith("# kubectl"))
    command = command.replace("--context test", "").replace("--context=test", "")
    path = f"{Path(program('kubectl')).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["sh", "-c", command], env=os.environ | {"PATH": path}, check=False)
    return text, done.returncode


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
def test_the_printed_command_changes_the_flag_in_the_live_value_or_else_nothing(shop):
    web, _ = shop.deploy(java(f"{OPTIONS} -Xmx3g"))
    want_heap(shop)
    assert (run_patch_command(shop)[1] != 0, shop.sizes(web)) == (True, OLD)
    change(shop, web, **java())
    text, status = run_patch_command(shop)
    assert (status, options_of(shop, web), shop.sizes(web)) == (0, RESIZED, NEW)
    assert "hunter2" not in text + shop.file.read_text()


def test_a_variable_of_nothing_but_memory_flags_gets_a_plain_patch(shop):
    web, _ = shop.deploy(java("-Xms2g -Xmx2g"))
    want_heap(shop, location=IN_VARIABLE | {"text": "-Xms2g -Xmx2g"})
    text, status = run_patch_command(shop)
    assert (status, options_of(shop, web), shop.sizes(web)) == (0, "-Xms640m -Xmx640m", NEW)
    assert "jq" not in text.split()
