"""Every sign of a memory shortage or of bad health holds a cut back, and nothing else does."""

import asyncio
import re

import numpy as np
import pytest

import trimtab
from tests.cluster.informers.support import running, until
from tests.cluster.snapshot.objects import Space
from tests.features.doctor.helpers import diagnose
from tests.support import faults
from tests.support.history import MI, once, state
from tests.usage.signals.scenarios import (
    END,
    OPTIONS,
    THEN,
    TIMES,
    Scenario,
    condition,
    container_status,
    ending,
)
from trimtab.base.times import DAY, HOUR, MINUTE, Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.informers.cluster_cache import ClusterCache
from trimtab.features.recommend.logic import namespaces
from trimtab.usage.profiling.history import History

GI = 1024 * MI
LOW = "The node was low on resource: {0}. Threshold quantity: 100Mi, available: 91236Ki. "
USING = "Container app was using 3145728Ki, request is 2Gi, has larger consumption of {0}. "
FOR_MEMORY, FOR_DISK = ((LOW + USING).format(each) for each in ("memory", "ephemeral-storage"))
PHASE, POD_REASON = "kube_pod_status_phase", "kube_pod_status_reason"
REASON = "kube_pod_container_status_terminated_reason"
LAST_REASON = "kube_pod_container_status_last_terminated_reason"
RESTARTS = "kube_pod_container_status_restarts_total"
STALLED = "container_pressure_memory_stalled_seconds_total"
WAITED = "container_pressure_memory_waiting_seconds_total"
BACK_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}
NO_START = "runc create failed: container init was OOM-killed (memory limit too low?)"


def evicted(message):
    lost = container_status(ending("ContainerStatusUnknown", 137))
    return {"reason": "Evicted", "message": message, **lost}


def job_failed(scenario, metric="kube_job_failed", **labels):
    return scenario.flag(metric, job_name=scenario.job, **labels or {"condition": "true"})


# Each has the words that its row must have.
SHORTAGES = {
    "evicted": (lambda s: s.deployment().failed_pod(evicted(FOR_MEMORY)), "while using 3Gi"),
    "evicted-under-request": (
        lambda s: s.deployment().failed_pod(evicted(LOW.format("memory"))),
        "its node ran short of memory",
    ),
    "disrupted": (
        lambda s: s.deployment().failed_pod(
            condition("DisruptionTarget", "True", message=FOR_MEMORY)
        ),
        "while using 3Gi",
    ),
    "event": (lambda s: s.deployment().event(FOR_MEMORY), "while using 3Gi"),
    "evicted-and-deleted": (
        lambda s: s.deployment().flag(POD_REASON, 2 * MINUTE, reason="Evicted"),
        "was evicted",
    ),
    "sigkill": (lambda s: s.deployment(container_status(last=ending("Error", 137))), "code 137"),
    "sigkill-in-store": (
        lambda s: s.deployment().restarted(THEN, reason="Error", code=137),
        "code 137",
    ),
    "sigkill-in-both": (
        lambda s: s.deployment(container_status(last=ending("Error", 137))).restarted(
            THEN, code=137
        ),
        "code 137",
    ),
    "sigkill-of-job": (
        lambda s: s.cron_job().failed_pod(container_status(ending("Error", 137))),
        "code 137",
    ),
    "no-start": (
        lambda s: s.deployment(container_status(last=ending("StartError", 128, message=NO_START))),
        "could not start",
    ),
    "restart": (lambda s: s.deployment().restarted(THEN), LAST_REASON),
    "run-failed": (
        lambda s: job_failed(s.cron_job().flag(PHASE, 2 * MINUTE, phase="Failed")),
        f"OOM kills cannot be seen: the store has no {REASON}",
    ),
    "job-failed": (lambda s: job_failed(s.cron_job()), REASON),
    "job-retried": (
        lambda s: job_failed(s.cron_job(), "kube_job_status_failed", reason=""),
        REASON,
    ),
    "child-killed": (
        lambda s: s.deployment().cgroup("container_oom_events_total", TIMES > THEN),
        "had a process OOM-killed",
    ),
    "swap": (
        lambda s: s.deployment().cgroup(
            "container_memory_swap", GI * (abs(TIMES - THEN - 20 * MINUTE) < 9 * MINUTE)
        ),
        "swapped out",
    ),
    "stall": (lambda s: s.deployment().cgroup(STALLED, 40 * (TIMES > THEN)), "stalled"),
    "wait": (lambda s: s.deployment().cgroup(WAITED, 100 * (TIMES > THEN)), "waited for memory"),
}
HARMLESS = {
    "nothing": lambda s: s.deployment(),
    "zeros": lambda s: (
        s.deployment()
        .flag(PHASE, value=0, phase="Failed")
        .flag(POD_REASON, value=0, reason="Evicted")
        .cgroup("container_oom_events_total", 0)
        .cgroup("container_memory_swap", MI)
        .cgroup(STALLED, np.arange(len(TIMES)) * 0.2)
        .cgroup(WAITED, np.arange(len(TIMES)) * 12)
        .cgroup("container_memory_failcnt", np.arange(len(TIMES)))
    ),
    "disk": lambda s: (
        s.deployment()
        .failed_pod(evicted(FOR_DISK))
        .event(FOR_DISK)
        .flag(POD_REASON, DAY, reason="Evicted")
    ),
    "rejected": lambda s: s.deployment().failed_pod(
        evicted("Pod was rejected: The node had condition: [MemoryPressure]. ")
    ),
    "long-ago": lambda s: s.deployment(container_status(last=ending("Error", 137, END - 9 * DAY))),
    "rollout": lambda s: s.deployment().flag(PHASE, 2 * MINUTE, phase="Failed"),
    "shutdown": lambda s: (
        s.deployment().flag(PHASE, phase="Failed").flag(POD_REASON, value=0, reason="Evicted")
    ),
    "error": lambda s: s.deployment().restarted(THEN, reason="Error", code=1),
    "error-in-status": lambda s: s.deployment(container_status(last=ending("Error", 1))).restarted(
        THEN
    ),
    "run-error": lambda s: job_failed(
        s.cron_job().flag(PHASE, phase="Failed").flag(REASON, container="app", reason="Error")
    ),
    "run-error-in-status": lambda s: job_failed(
        s.cron_job()
        .flag(PHASE, DAY, phase="Failed")
        .failed_pod(container_status(ending("Error", 1)))
    ),
    "deadline": lambda s: job_failed(
        job_failed(s.cron_job()), "kube_job_status_failed", reason="DeadlineExceeded"
    ),
    "deadline-in-status": lambda s: s.cron_job().failed_pod(
        {"reason": "DeadlineExceeded", **container_status(ending("Error", 137))}
    ),
    "starting": lambda s: s.deployment(condition("Ready", "False", END - 2 * MINUTE)),
    "recovered": lambda s: s.deployment(
        container_status(last=ending("Error", 1, lasted=MINUTE), restarts=9)
        | condition("Ready", "True")
    ),
}
UNHEALTHY = {
    "back-off": (container_status(BACK_OFF, ending("Error", 1)), "is in CrashLoopBackOff"),
    "crashing": (
        container_status(last=ending("Error", 1, END - MINUTE, MINUTE), restarts=9)
        | condition("Ready", "True"),
        "is restarting again and again",
    ),
    "unready": (condition("Ready", "False"), "has not been ready"),
}
CRASH_LOOPS = {
    "loop-of-waits": lambda s: s.deployment().flag(
        "kube_pod_container_status_waiting_reason",
        3 * HOUR,
        pod=s.pod,
        container="app",
        reason="CrashLoopBackOff",
    ),
    "loop-of-restarts": lambda s: s.deployment().restarted(
        *range(THEN - 10 * MINUTE, THEN + 3 * HOUR - 5 * MINUTE, 5 * MINUTE), reason="Error"
    ),
}


class Scanner:
    def __init__(self, space, url):
        self.space, self.url = space, url

    def scan(self, **options):
        """The rows, and what sizing was told of each container. Both are by workload."""
        given, subjects = {}, namespaces.subjects

        def watched(*args):
            found = subjects(*args)
            given.update({key.workload.name: subject for key, subject in found.items()})
            return found

        where = {"kubeconfig": self.space.api.kubeconfig, "namespace": self.space.name}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(namespaces, "subjects", watched)
            options = {"prometheus": self.url, "at": END // 1000} | where | OPTIONS | options
            report = trimtab.recommend(**options)
        return {row.workload: row for row in report.containers}, given


@pytest.fixture(scope="module")
def scanner(api_server, _servers):
    space = Space(api_server)
    builders = {name: build for name, (build, _) in SHORTAGES.items()} | HARMLESS | CRASH_LOOPS
    for name, build in builders.items():
        build(Scenario(space, name))
    for name, (status, _) in UNHEALTHY.items():
        Scenario(space, name).deployment(status)
    with _servers.prometheus_with(once(space.series)) as prometheus:
        yield Scanner(space, prometheus.url)


@pytest.fixture(scope="module")
def scanned(scanner):
    return scanner.scan()


def text_of(row):
    return " ".join(note.message for note in row.notes)


def incidents(given):
    return {name: subject.incidents for name, subject in given.items()}


@pytest.mark.parametrize("name", SHORTAGES)
def test_a_sign_of_a_shortage_keeps_memory_and_is_named(scanned, name):
    rows, _ = scanned
    assert rows[name].recommended.requests.memory >= 2 * GI
    assert SHORTAGES[name][1] in text_of(rows[name])


@pytest.mark.parametrize("name", SHORTAGES)
def test_a_shortage_is_counted_once_and_when_it_happened(scanned, name):
    [incident] = scanned[1][name].incidents
    assert incident.kind == "memory-shortage" and SHORTAGES[name][1] in incident.sign
    assert 0 <= incident.time - THEN < 15 * MINUTE
    assert incident.memory == 3 * GI * ("3Gi" in incident.sign)


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_no_sign_leaves_the_cut_alone(scanned, name):
    rows, given = scanned
    assert given[name].incidents == ()
    assert not any(pod.unhealthy for pod in given[name].workload.pods)
    assert rows[name].recommended.requests.memory < GI


@pytest.mark.parametrize("name", UNHEALTHY)
def test_nothing_is_lowered_while_a_pod_is_unhealthy(scanned, name):
    rows, given = scanned
    [pod] = given[name].workload.pods
    assert pod.unhealthy.startswith(UNHEALTHY[name][1])
    assert rows[name].recommended == rows[name].current


@pytest.mark.parametrize("name", CRASH_LOOPS)
def test_a_crash_loop_marks_each_of_its_hours(scanned, name):
    found = [(each.kind, each.time // HOUR - THEN // HOUR) for each in scanned[1][name].incidents]
    assert found == [("crash-loop", hour) for hour in (1, 2, 3)]


@pytest.mark.parametrize("hours", [0, 1])
def test_incidents_are_the_same_wherever_the_cache_ends(scanner, scanned, hours):
    scanner.scan(cache=True, at=(THEN + MINUTE + hours * HOUR) // 1000)
    assert incidents(scanner.scan(cache=True)[1]) == incidents(scanned[1])


def test_victoriametrics_gives_the_same_incidents(scanner, scanned, victoria_with):
    url = victoria_with(once(scanner.space.series)).url
    assert incidents(scanner.scan(prometheus=url)[1]) == incidents(scanned[1])


def test_the_restart_of_a_deleted_pod_counts_where_the_backend_keeps_no_reasons(
    api_server, prometheus_with
):
    space = Space(api_server)
    Scenario(space, "web").deployment().flag(RESTARTS, container="app")
    rows, _ = Scanner(space, prometheus_with(once(space.series)).url).scan()
    assert rows["web"].recommended.requests.memory == 2 * GI and LAST_REASON in text_of(rows["web"])


def test_events_need_no_permission(scanner, scanned):
    kubeconfig = scanner.space.user("pods", "deployments", "replicasets", "cronjobs", "jobs")
    assert incidents(scanner.scan(kubeconfig=kubeconfig)[1]) == incidents(scanned[1]) | {
        "event": ()
    }


def test_a_backend_that_refuses_the_search_does_not_look_healthy(scanner):
    def answer(request):
        searches = "max_over_time" in request.param("query")
        return faults.error(400, "this function is not allowed") if searches else request.forward()

    with faults.relay(scanner.url, answer) as relay:
        rows, _ = scanner.scan(prometheus=relay.url)
    assert rows["swap"].recommended == rows["swap"].current
    assert "could not be read" in text_of(rows["swap"])


def test_a_restart_between_two_parts_of_a_split_search_is_found(api_server, prometheus_with):
    space = Space(api_server)
    # The search covers the window, an hour before it and six minutes after, in two halves.
    middle = END - DAY - 27 * MINUTE
    scenario = Scenario(space, "web").deployment()
    times = TIMES[(abs(TIMES - middle) < HOUR) & (abs(TIMES - middle) > 2 * MINUTE)]
    space.series += state(
        RESTARTS, space.name, times, times > middle, pod=scenario.gone, container="app"
    )

    def answer(request):
        lengths = re.findall(r"\[([0-9]+)s\]", request.param("query"))
        too_long = any(int(each) > 30 * 3600 for each in lengths)
        return faults.error(422, "would load too many samples") if too_long else request.forward()

    with faults.relay(prometheus_with(once(space.series)).url, answer) as relay:
        rows, _ = Scanner(space, relay.url).scan()
    assert LAST_REASON in text_of(rows["web"])


def test_doctor_names_the_metrics_that_would_show_oom_kills(scanner):
    flags = ("-n", scanner.space.name, "--prometheus", scanner.url, "--at", END // 1000 - 12 * 3600)
    check = diagnose(scanner.space.api.kubeconfig, *flags)["other-metrics"]
    missing = {each.partition(":")[0] for each in check["details"]}
    assert check["status"] == "warning" and {REASON, LAST_REASON} <= missing


def test_the_operator_remembers_an_evicted_pod_that_is_deleted(api_server):
    space = Space(api_server)
    database = space.controller("StatefulSet", "db")
    space.pod("db-0", database, phase="Failed", status=evicted(FOR_MEMORY))

    async def after_its_deletion():
        access = load_access(api_server.kubeconfig, None)
        async with Client(access) as client, running(ClusterCache(client)) as mirror:
            await until(lambda: mirror.fresh)
            api_server.kubectl("delete", "pod", "-n", space.name, "db-0", "--force")
            await until(lambda: not mirror.pods(space.name))
            return mirror.namespace(space.name)

    namespace = asyncio.run(after_its_deletion())
    window = Span(END - DAY, END)
    [subject] = namespaces.subjects(namespace, namespace.workloads, History(), window, {}).values()
    assert [each.memory for each in subject.incidents] == [3 * GI]
