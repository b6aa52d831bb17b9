"""`trimtab undo`, `pause` and `resume`."""

import io

import pytest

from tests.cluster.guard.cluster import convert, evict, resize, rollout, url

pytestmark = pytest.mark.lab


def typed(monkeypatch, answer):
    keys = io.StringIO(answer)
    keys.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", keys)


def test_undo_shows_the_diff_and_asks(space, run, monkeypatch):
    web, hpa, pods = space.deployment(), space.hpa(), [space.pod(name) for name in "ab"]
    space.apply(convert(hpa, web), *(resize(pod, web) for pod in pods), rollout(web))
    shown = run("undo", "--dry-run")
    assert shown.status == 0
    assert shown.out.replace(space.name, "shop").splitlines()[2:] == [
        "shop/Deployment/web (replaces its pods)",
        "  - app requests.cpu: 250m",
        "  + app requests.cpu: 1",
        "",
        "shop/Deployment/web, 2 Pods: b, a (in place)",
        "  - app requests.cpu: 250m",
        "  + app requests.cpu: 1",
        "",
        "shop/Deployment/web, HorizontalPodAutoscaler web",
        "  - metrics[0].resource.target.type: AverageValue",
        "  + metrics[0].resource.target.type: Utilization",
        "  - metrics[0].resource.target.averageValue: 500m",
        "  + metrics[0].resource.target.averageUtilization: 50",
        "",
        "4 steps: 4 ready.",
    ]
    unasked = run("undo")
    assert unasked.status == 2 and "--yes" in unasked.err
    for answer in ("n\n", "\n", ""):
        typed(monkeypatch, answer)
        assert run("undo").status == 3
    assert space.cpu(web) == "250m"
    typed(monkeypatch, "y\n")
    done = run("undo")
    assert done.status == 0 and "4 steps: 4 done.\n" in done.out
    assert space.specs(web, hpa, *pods) == [each["spec"] for each in (web, hpa, *pods)]


def test_undo_restores_an_hpa_only_once_the_pods_have_their_old_requests(
    space, proxy, run, monkeypatch
):
    web, hpa = space.deployment(), space.hpa()
    space.apply(convert(hpa, web), rollout(web))
    space.pod("old-size")
    pod, looks = space.pod("new-size", resources={"requests": {"cpu": "250m"}}), []
    with monkeypatch.context() as patch:
        patch.setattr("trimtab.cluster.guard.guard._WAIT_SECONDS", 0)
        stalled = run("undo", "--yes")
    assert stalled.status == 3 and "still have the run" in stalled.out
    assert space.cpu(web) == "1" and space.specs(hpa) != [hpa["spec"]]

    def roll_out(request):
        if "/pods?" in request.path:
            looks.append(space.specs(hpa))
            if len(looks) == 3:
                space.api.send("DELETE", url(pod))
        return request.forward()

    proxy.answer = roll_out
    monkeypatch.setattr("trimtab.cluster.guard.guard._POLL_SECONDS", 0)
    done = run("undo", "--yes", "--kubeconfig", proxy.kubeconfig)
    assert done.status == 0 and "waiting" in done.err
    assert [hpa["spec"]] not in looks and space.specs(hpa) == [hpa["spec"]]


def test_a_second_undo_goes_no_further_back(space, run):
    assert run("undo", "--yes")[:2] == (0, "Nothing to undo: no run is on record.\n")
    first, second = space.deployment("first"), space.deployment("second")
    space.apply(rollout(first)), space.apply(rollout(second))
    space.apply(evict(space.pod("a"), first, "emergency"))
    undone = run("undo", "--yes")
    assert undone.status == 0 and "now replaces the pods" in undone.out
    space.set_cpu(second, "250m")
    again = run("undo", "--yes")
    assert again.status == 0 and "Nothing is left to undo" in again.out
    assert (space.cpu(first), space.cpu(second)) == ("250m", "250m")

    _, *rows = (line.split() for line in run("undo", "--list").out.splitlines())
    assert [row[1:] for row in rows] == [["1", "1", undone, space.name] for undone in "010"]
    assert again.out.endswith(f"trimtab undo {rows[2][0]}\n")
    assert run("undo", rows[2][0], "--yes").status == 0
    assert space.cpu(first) == "1"
    assert "--list" in run("undo", "no-such-run").refusal


def test_undo_in_part_exits_with_3_but_a_pod_that_is_gone_is_no_failure(space, run):
    web, other, pod = space.deployment(), space.deployment("other"), space.pod("a")
    space.apply(rollout(web), resize(pod, web), rollout(other))
    space.api.send("DELETE", url(pod))
    space.set_cpu(other, "3")
    done = run("undo", "--yes")
    assert done.status == 3 and "changed-since" in done.out
    assert (space.cpu(web), space.cpu(other)) == ("1", "3")
    space.set_cpu(other, "1")
    assert run("undo", "--yes").status == 0
    space.set_cpu(other, "250m")
    assert "Nothing is left" in run("undo", "--yes").out


def test_undo_keeps_to_the_named_namespace(new_space, run):
    one, two = new_space(), new_space()
    items = one.deployment(), two.deployment()
    one.apply(*map(rollout, items))
    assert run("undo", "--yes", "-n", one.name).status == 0
    assert [one.cpu(item) for item in items] == ["1", "250m"]
    one.apply(rollout(items[0]))
    shown = run("undo", "--dry-run", "-n", one.name, "-n", two.name, "--unprotect", "kube-public")
    assert f"back: trimtab undo -n {one.name} -n {two.name} --unprotect kube-public 2" in shown.out


@pytest.mark.parametrize(("text", "advice"), [("{", "damaged"), ('{"version": 2}', "upgrade")])
def test_a_last_run_that_cannot_be_read_is_not_passed_over(space, run, text, advice):
    first = space.deployment("first")
    space.apply(rollout(first))
    [older] = space.state("run")
    space.apply(rollout(space.deployment()))
    space.overwrite(next(item for item in space.state("run") if item != older), text)
    done = run("undo", "--yes")
    assert done.status == 3 and advice in done.err
    assert space.cpu(first) == "250m"
    assert "cannot be read" in run("undo", "--list").out


def test_a_pause_stops_every_step_until_it_is_resumed(space, run):
    web, other, pod = space.deployment(), space.deployment("other"), space.pod("a")
    space.apply(rollout(other))
    assert "Paused in the whole cluster" in run("pause", "--reason", "an incident").out
    assert run("pause").status == 0
    for step in (rollout(web), resize(pod, web), evict(pod, web, "emergency")):
        [result] = space.results(step)
        assert result.outcome == "paused" and "(an incident)" in result.message
    assert run("undo", "--yes").status == 0 and space.cpu(other) == "1"
    space.overwrite(*space.state("pause"), "damaged")
    assert space.apply(rollout(web)) == ["paused"]
    assert "Resumed" in run("resume").out
    assert "no pause" in run("resume").out
    assert space.apply(rollout(web)) == ["done"]


def test_a_namespace_has_a_pause_of_its_own(new_space, run):
    one, two = new_space(), new_space()
    steps = rollout(one.deployment()), rollout(two.deployment())
    assert run("pause", "-n", one.name).status == 0
    assert f"Still paused: {one.name}" in run("resume").out
    assert one.apply(*steps) == ["paused", "done"]
    run("pause")
    assert "whole cluster is still paused" in run("resume", "-n", one.name).out
    run("pause", "-n", one.name, "--reason", "a freeze")
    assert "(a freeze)" in run("resume", "-n", one.name).out
    assert "no namespace typo" in run("pause", "-n", "typo").refusal


def test_a_pause_stops_a_run_before_its_next_write(space, proxy):
    web = space.deployment()

    def pause(request):
        space.create("v1", "ConfigMap", "trimtab-pause")
        return request.forward()

    proxy.on_write("/resize", pause)
    steps = (resize(space.pod(name), web) for name in "abc")
    assert space.apply(*steps, via=proxy.kubeconfig) == ["done", "paused", "paused"]
    assert len(space.stored("run", "records")) == 1
    space.api.send("DELETE", f"/api/v1/namespaces/{space.name}/configmaps/trimtab-pause")
