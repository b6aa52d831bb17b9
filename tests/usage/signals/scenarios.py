"""Builds workloads that request 2Gi and were seen to use 700Mi, each with one thing gone wrong.

The real API server and Prometheus hold them. No kubelet runs, so the tests write the statuses and
series that a kubelet, cAdvisor and kube-state-metrics would.
"""

import time

from tests.cluster.snapshot.objects import BATCH, Space, container, template
from tests.support import history
from tests.support.history import MI, scrapes
from trimtab.base.times import DAY, HOUR, MINUTE, format_time

END = int(time.time()) // 3600 * HOUR - HOUR
START = END - 2 * DAY
TIMES = scrapes(START, END, 2 * MINUTE)
THEN = END - 10 * HOUR - MINUTE  # just before a whole hour, and first scraped just after it
HASH = "5d8f7c9b6"
OPTIONS = {"history": "2d", "min_history": "1d", "cache": False}


def app(request="2Gi", limit=None):
    spec = container(memory=request)
    spec["resources"] |= {"limits": {"memory": limit}} if limit else {}
    return spec


def ending(reason, code, at=THEN, lasted=HOUR, **more):
    times = {"startedAt": format_time(at - lasted), "finishedAt": format_time(at)}
    return {"terminated": {"reason": reason, "exitCode": code, **times, **more}}


def container_status(state=None, last=None, restarts=None, **more):
    status = {"name": "app", "image": "none", "imageID": "", "ready": not state, **more}
    status |= {"state": state or {"running": {}}, "lastState": last or {}}
    return {"containerStatuses": [status | {"restartCount": restarts or int(bool(last))}]}


def condition(kind, status, at=THEN, **more):
    return {
        "conditions": [
            {"type": kind, "status": status, "lastTransitionTime": format_time(at), **more}
        ]
    }


class Scenario:
    """One workload. `pod` runs now, and `gone` is a name for one that no longer does."""

    def __init__(self, space: Space, name):
        self.space, self.name = space, name

    def deployment(self, status=None, size=None, used=700, node="node-1"):
        size = size or app()
        deployment = self.space.controller("Deployment", self.name, pods=template(size))
        self.owner = self.space.controller(
            "ReplicaSet", f"{self.name}-{HASH}", deployment, template(size)
        )
        self.pod, self.gone = (f"{self.name}-{HASH}-{end}" for end in ("x2k4p", "q7w9z"))
        self.live = self.space.pod(
            self.pod, self.owner, size, status=status, spec={"nodeName": node}
        )
        self.ran(self.pod, TIMES, f"Deployment/{self.name}", used)
        self.ran(
            self.gone,
            TIMES[(TIMES > THEN - HOUR) & (TIMES < THEN)],
            f"Deployment/{self.name}",
            used,
        )
        return self

    def cron_job(self):
        """It ran every four hours. `job` is the run that ended at THEN, with the pod `gone`."""
        jobs = {"spec": {"template": template(app(), restartPolicy="Never")}}
        spec = {"schedule": "0 */4 * * *", "jobTemplate": jobs}
        self.cron = self.space.add(BATCH, "CronJob", self.name, spec)
        for end in range(THEN - 36 * HOUR, END, 4 * HOUR):
            times = TIMES[(end - 30 * MINUTE < TIMES) & (end > TIMES)]
            self.ran(f"{self.name}-{end // MINUTE}-b4c6d", times, f"CronJob/{self.name}", 700)
        self.job = f"{self.name}-{THEN // MINUTE}"
        self.gone = f"{self.job}-b4c6d"
        return self

    def ran(self, pod, times, workload, used):
        here = self.space.name
        self.space.series += history.container(here, pod, times, cores=0.2, memory=used * MI)
        listed = scrapes(int(times[0]) - 7000, min(END, int(times[-1]) + HOUR), 2 * MINUTE)
        self.space.series += history.owners(here, pod, listed, workload)

    def failed_pod(self, status):
        owner = self.space.job(self.job, self.cron) if hasattr(self, "job") else self.owner
        self.space.pod(self.gone, owner, app(), phase="Failed", status=status)
        return self

    def flag(self, metric, lasting=HOUR, value=1, **labels):
        """A gauge that is 0 for an hour, and from THEN has `value` until its object is deleted."""
        times = TIMES[(TIMES > THEN - HOUR) & (THEN + lasting > TIMES)]
        labels = labels if "job_name" in labels else {"pod": self.gone, **labels}
        values = value * (times > THEN)
        self.space.series += history.state(metric, self.space.name, times, values, **labels)
        return self

    def restarted(self, *moments, reason=None, code=None):
        here, named = self.space.name, {"pod": self.pod, "container": "app"}
        counts = sum(each < TIMES for each in moments)
        prefix, since = "kube_pod_container_status_", TIMES[counts > 0]
        series = history.state(f"{prefix}restarts_total", here, TIMES, counts, **named)
        if reason:
            metric = f"{prefix}last_terminated_reason"
            series += history.state(metric, here, since, 1, reason=reason, **named)
        if code:
            metric = f"{prefix}last_terminated_exitcode"
            series += history.state(metric, here, since, code, **named)
        self.space.series += series
        return self

    def cgroup(self, metric, values):
        self.space.series += history.cgroup(metric, self.space.name, self.pod, TIMES, values)
        return self

    def event(self, message):
        about = {"kind": "Pod", "namespace": self.space.name, "name": self.gone}
        event = {"apiVersion": "v1", "kind": "Event", "reason": "Evicted", "message": message}
        event |= {"involvedObject": about, "lastTimestamp": format_time(THEN)}
        self.space.api.create(
            event | {"metadata": {"namespace": self.space.name, "name": self.name}}
        )
        return self
