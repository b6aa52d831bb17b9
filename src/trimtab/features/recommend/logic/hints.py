"""Remarks on the selected workloads as a whole."""

from collections import Counter
from collections.abc import Iterator, Sequence

from trimtab.base.notes import Note
from trimtab.k8s.workloads import Workload

# By container name: the pod annotations from which its injector takes CPU and memory requests.
_INJECTORS = {
    "istio-proxy": ("sidecar.istio.io/", "proxyCPU", "proxyMemory"),
    "linkerd-proxy": ("config.linkerd.io/", "proxy-cpu-request", "proxy-memory-request"),
    "vault-agent": ("vault.hashicorp.com/", "agent-requests-cpu", "agent-requests-mem"),
    "daprd": ("dapr.io/", "sidecar-cpu-request", "sidecar-memory-request"),
}
_MANY_JOBS = 20


def hints(workloads: Sequence[Workload], job_label: str | None) -> Iterator[Note]:
    injected = {c.name for each in workloads for c in each.spec.containers if c.injected}
    for name in sorted(injected & _INJECTORS.keys()):
        prefix, cpu, memory = _INJECTORS[name]
        yield Note(
            "injector",
            f"To size the injected {name}, annotate the pod template with {prefix}{cpu} and "
            f"{prefix}{memory}.",
        )
    jobs = [each for each in workloads if each.kind == "Job"]
    if job_label and jobs and not any(job.name.startswith(f"{job_label}=") for job in jobs):
        yield Note("job-groups", f"No Job has the label {job_label}; check --group-jobs-by.")
    elif not job_label and len(jobs) >= _MANY_JOBS:
        uses = Counter(pair for job in jobs for pair in job.labels.items())
        shared = sorted({key for (key, _), count in uses.items() if count > 1})
        choices = f" They share: {', '.join(shared[:5])}." if shared else ""
        yield Note(
            "job-groups",
            f"{len(jobs):,} Jobs are sized one by one; --group-jobs-by LABEL sizes the runs of "
            f"one task together.{choices}",
        )
