"""A small recording with known answers. version-1.sql holds the same, as version 1 stored it."""

from trimtab.base.resources import MI
from trimtab.base.times import HOUR, SECOND
from trimtab.k8s.workloads import OomKill, Owner
from trimtab.usage.sources.recording.model import UNKNOWN, OwnerRow, RecordedSample, SeriesKey

START = 500_000 * HOUR
STEP = 30 * SECOND
KEY = SeriesKey("shop", "web-old-1", "app")
# Neither name tells whose they were.
TIES = [
    OwnerRow("shop", Owner("Pod", KEY.pod), Owner("ReplicaSet", "web-old")),
    OwnerRow("shop", Owner("ReplicaSet", "web-old"), Owner("Deployment", "web")),
    OwnerRow("shop", Owner("Job", "chore"), Owner("", ""), {"team": "café"}),
]
KILL = OomKill(KEY.pod, "uid", "app", 0, START + 60 * SECOND, 512.0 * MI, None)


def steady(count, cores=0.25, start=START, step=STEP):
    """Its own rate is unknown, so the counter must be what is read."""
    return [
        RecordedSample(
            start + n * step, UNKNOWN, int(cores * n * step * 1000), 300 * MI + n, start - HOUR
        )
        for n in range(count)
    ]


def fill(writer, samples):
    writer.add_samples((KEY, sample) for sample in samples)
    writer.add_owners(TIES, [("shop", KILL)], samples[-1].time)
    writer.tidy(samples[-1].time)
