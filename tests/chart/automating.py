"""The scenarios of automation. Each has a Deployment and a Policy of one name, in one namespace.

A load is a share of the time or a fixed amount of work, and the bounds on its figures are wide.
"""

from types import SimpleNamespace

from tests.chart.helm import NAMESPACE, RELEASE
from tests.chart.pods import (
    SPACE,
    is_ready,
    milli,
    only_pod,
    pods,
    replace,
    run,
    running,
    signal,
    sized_note,
)
from tests.chart.site import CROWDED, EMPTY, manifest
from trimtab.base.resources import MI

WEBHOOK = f"{RELEASE}-webhook"
VALUES = {
    "automation": {
        "enabled": True,
        "webhook": {"replicas": 1, "resources": {"requests": {"cpu": "200m"}}},
    },
    "history": "1m",  # so that a load is soon forgotten
    "clusterPolicy": {"guard": {"coolDown": "0"}},
}
ROOMY = {"requests": {"cpu": "300m", "memory": "200Mi"}}
TIGHT = {"requests": {"cpu": "20m", "memory": "32Mi"}, "limits": {"memory": "32Mi"}}
NEED = 60 * MI  # of the containers that are killed
START_WORK = 5  # CPU-seconds

IDLE = "exec sleep inf"
TICKING = "while :; do usleep 200000; done"
WAVE = """while :; do
    if [ -e /signals/busy ]; then (while :; do :; done) & usleep 150000; kill $!; fi
    usleep 850000
done"""
HUNGRY = f"""used=0
until [ -e /signals/warm -o $used -gt {START_WORK * 10**9} ]; do
    read used < /sys/fs/cgroup/cpuacct/cpuacct.usage
done
until [ -e /signals/ready ]; do sleep 1; done
exec nc -ll -p 80 -e true"""


def prepare(site):
    """The workloads that need some history, and a node with under 100m to spare."""
    site.make_namespace(SPACE)
    site.kubectl("label", "node", CROWDED, "room=yes")
    cores = int(site.get("nodes", name=CROWDED)["status"]["allocatable"]["cpu"])
    run(site, "filler", IDLE, {"requests": {"cpu": f"{1000 * cores - 460}m"}}, node=CROWDED)
    small = {"requests": {"cpu": "200m", "memory": "32Mi"}}
    run(site, "pair", IDLE, small, replicas=2, nodeSelector={"room": "yes"})
    for name, script in {"fresh": IDLE, "wave": WAVE, "scaled": TICKING}.items():
        run(site, name, script, ROOMY)
    goal = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 10}}
    spec = {"maxReplicas": 3, "metrics": [{"type": "Resource", "resource": goal}]}
    spec["scaleTargetRef"] = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}
    site.apply(manifest("autoscaling/v2", "HorizontalPodAutoscaler", SPACE, "scaled", spec))


def automate(site, name, mode="InPlace", least="10m", **automation):
    spec = {"workloads": [f"deployment/{name}"], "mode": mode, "minHistory": "0"}
    spec |= {"min": {"cpu": least}, "max": {"cpu": "300m"}}
    spec["automation"] = {"lowerAfter": "5s", "startupCpu": False} | automation
    site.send(
        "POST", "policies", SPACE, json=manifest("trimtab.dev/v1", "Policy", SPACE, name, spec)
    )


def statuses(site):
    """Each workload's `status.automation`."""
    found = site.recommendations(SPACE).items()
    return {
        name.removeprefix("deployment-"): status["automation"]
        for name, status in found
        if "automation" in status
    }


def figures(site, name):
    return statuses(site)[name]["containers"][0]


def replace_with_sized(site, name):
    """The webhook may hear of new figures later than the test does."""

    def planned():
        found = figures(site, name)
        return found["newPod"] != found["template"] or found["startupCpu"]

    site.wait_for(f"figures for {name}", planned)
    return site.wait_for(
        "a sized pod", lambda: sized_note((new := replace(site, name)).pod) and new
    )


def size_a_new_pod(site):
    seen = SimpleNamespace(before=site.get("deployments", SPACE, "fresh"))
    automate(site, "fresh", "AtCreation")
    site.wait_for("less CPU", lambda: figures(site, "fresh")["newPod"]["requests"]["cpu"] < 0.1)
    seen.old, seen.new = running(site, "fresh"), replace_with_sized(site, "fresh")
    seen.after = site.get("deployments", SPACE, "fresh")
    return seen


def follow_a_wave(site):
    seen = SimpleNamespace(first=running(site, "wave"))
    automate(site, "wave")
    seen.idle = running(site, "wave", lambda pod: milli(pod) <= 20)
    signal(site, "busy").touch()
    seen.busy = running(site, "wave", lambda pod: milli(pod) >= 60)
    signal(site, "busy").unlink()
    seen.idle_again = running(site, "wave", lambda pod: milli(pod) <= 20)
    return seen


def outgrow(name, after):
    """dd is process 1, and keeps its buffer since nobody reads the pipe."""

    def play(site):
        automate(site, name)
        grow = f"mkfifo /tmp/pipe; exec dd if=/dev/zero bs={NEED} count=1 1<>/tmp/pipe"
        run(site, name, f"sleep {after}; {grow}", TIGHT)
        first = site.wait_for("its pod", lambda: only_pod(site, name))
        last = running(site, name, lambda pod: site.cgroup(pod, "memory.usage_in_bytes") > NEED)
        return SimpleNamespace(first=first, last=last)

    return play


def start_hungry(site):
    probe = {"tcpSocket": {"port": 80}, "periodSeconds": 1}
    small = {"requests": {"cpu": "100m", "memory": "32Mi"}}
    run(site, "hungry", HUNGRY, small, container={"readinessProbe": probe})
    _keep_the_start_apart(site)
    signal(site, "warm").touch()  # the next pod need not do the work again
    automate(site, "hungry", startupCpu=True)
    site.wait_for("start-up CPU", lambda: figures(site, "hungry")["startupCpu"])
    seen = SimpleNamespace(starting=replace_with_sized(site, "hungry"))
    signal(site, "ready").touch()
    seen.ready = running(site, "hungry", lambda pod: is_ready(pod) and milli(pod) <= 20)
    return seen


def _keep_the_start_apart(site):
    """Deletes the samples from before the work was done, as a slower scrape would miss them.

    With no more history than a start, its own rates would count as the steady need too.
    """
    series = f'container_cpu_usage_seconds_total{{namespace="{SPACE}", pod=~"hungry-.*"}}'
    done = f'{series[:-1]}, container="app", metrics_path="/metrics/cadvisor"}} > {START_WORK}'
    site.wait_for("its start", lambda: site.query(done))
    samples = (sample for each in site.query(f"{series}[10m]") for sample in each["values"])
    if early := [time for time, used in samples if 0 < float(used) <= START_WORK]:
        deleted = {"match[]": series, "end": max(early) + 0.001}
        site.prometheus.post("/api/v1/admin/tsdb/delete_series", data=deleted).raise_for_status()


def grow_on_a_full_node(site):
    """Both pods want 100m more. Once one has left, the other fits and its successor does not."""

    def deferred():
        found = pods(site, "pair")
        reasons = [each.get("reason") for pod in found for each in pod["status"]["conditions"]]
        return reasons.count("Deferred") == 2 and [(e, site.cgroup(e, "cpu.shares")) for e in found]

    def grown():
        found = pods(site, "pair")
        done = len(found) == 2 and all(is_ready(each) and milli(each) == 300 for each in found)
        return done and {e["spec"]["nodeName"]: (e, site.cgroup(e, "cpu.shares")) for e in found}

    site.kubectl("label", "node", EMPTY, "room=yes")
    automate(site, "pair", least="300m", onDeferred="Evict")
    seen = SimpleNamespace(deferred=site.wait_for("the kubelet to defer", deferred))
    seen.grown = site.wait_for("both pods to grow", grown)
    return seen


def size_under_an_hpa(site):
    first = running(site, "scaled")
    automate(site, "scaled")
    return first


def start_without_the_webhook(site):
    site.kubectl("scale", "deployment", "-n", NAMESPACE, WEBHOOK, "--replicas=0")
    labels = "app.kubernetes.io/component=webhook"
    site.wait_for("the webhook to go", lambda: not site.get("pods", NAMESPACE, labels=labels))
    seen = SimpleNamespace(new=replace(site, "fresh"), figures=figures(site, "fresh"))
    seen.objects = webhook_objects(site)
    return seen


def webhook_objects(site):
    secrets = site.get("secrets", NAMESPACE, fields="type!=helm.sh/release.v1")
    found = (*site.get("mutatingwebhookconfigurations"), *secrets)
    return [each["metadata"]["name"] for each in found]


def outlast(site, change):
    """The sized pods before and after a change, and a new one."""
    names = ("wave", "slow", "quick", "hungry")
    seen = SimpleNamespace(had=webhook_objects(site), before=[running(site, e) for e in names])
    change()
    seen.left, seen.after = webhook_objects(site), [running(site, each) for each in names]
    seen.new = replace(site, "fresh")
    return seen
