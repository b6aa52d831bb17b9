"""Whether a container has been working, which decides if its low use means anything."""

from trimtab.base.times import HOUR, Span
from trimtab.sizing.estimates import Subject
from trimtab.usage.profile import Profile

_OFTEN_STARTING = 0.05  # of its samples: each pod starts about every hour and a half
_FEWEST_HOURS_WITH_STARTS = 4  # a rollout's own starts take fewer


def is_failing(subject: Subject, profile: Profile, since: int) -> bool:
    """Whether a pod does not work now, or the container has crash-looped since that time."""
    return (
        any(pod.active and pod.unhealthy for pod in subject.workload.pods)
        or any(each.kind == "crash-loop" and each.time >= since for each in subject.incidents)
        or (not subject.runs_to_completion and _starts_often(profile, since, subject.window.end))
    )


def is_sound(subject: Subject, profile: Profile, since: int) -> bool:
    """Whether it has had no trouble of any kind since that time."""
    times = [kill.time for kill in subject.kills] + [each.time for each in subject.incidents]
    return all(time < since for time in times) and not is_failing(subject, profile, since)


def _starts_often(profile: Profile, since: int, now: int) -> bool:
    if len(profile.startup.hours) < _FEWEST_HOURS_WITH_STARTS:
        return False
    span = Span(since, now + HOUR)
    starts = profile.startup.cut(span)
    return len(starts.hours) >= _FEWEST_HOURS_WITH_STARTS and bool(
        starts.counts.sum() > _OFTEN_STARTING * profile.pooled.cut(span).counts.sum()
    )
