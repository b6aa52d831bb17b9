"""Reads what an export says of one series: its labels, its legend and the name of its metric."""

import re
from functools import lru_cache
from typing import NamedTuple

from trimtab.base.resources import Resource
from trimtab.k8s.attribution import likely_workload_name
from trimtab.usage.sources.files.columns import known_heading, normalize_heading

# A series' labels by their role: a name, "metric", "cluster" or "memory_type". A legend that cannot
# be read is kept as "legend".
SeriesLabels = dict[str, str]

_PREFIX = "(?:(?:resource|metric|metadata)?(?:system)?labels?|metric|k8s|kubernetes|kube)?"
_ROLES = {
    "namespace": f"{_PREFIX}(?:pod)?namespace(?:name)?|ns",
    "pod": f"{_PREFIX}pod(?:name)?",
    "container": f"{_PREFIX}container(?:name)?",
    "workload": f"{_PREFIX}(?:workload|deployment|toplevelcontroller)(?:name)?",
    "kind": f"{_PREFIX}(?:workload|toplevelcontroller)(?:type|kind)",
    "cluster": f"{_PREFIX}cluster(?:name)?",
    "memory_type": f"{_PREFIX}memorytype",
    "metric": "metric(?:name|type)?",
}
_LONGEST_LEGEND = 4096
_LABEL_SET = re.compile(r"([\w:./ #-]*)\{(.*)\}")
# As Prometheus writes a label, or as JSON and Python write an item of a mapping.
_LABEL = re.compile(r"""(?:^|,)\s*["']?([\w./-]+)["']?\s*[=:]\s*("[^"]*"|'[^']*'|[^,~]*)""")
_GOOGLE_DETAILS = re.compile(r"\.k8s_[a-z]+|\.REDUCE_.*|\.metric\.type=.*", re.I)
_GOOGLE_LABEL = re.compile(r"\.([a-z_]+):")
# Not a bare number, which Grafana adds to a legend that repeats.
_POD_NAME = re.compile(r"(?![0-9]+$)[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?")

_NOT_USAGE = re.compile(
    r"request|limit|quota|capacity|allocatable|increase|throttl|cfs|spec_|percent|pct|ratio\b|%|"
    r"utili[sz]ation|rss|cache|swap|fail|fault|available|max_usage|cpu_(?:user|system|load)|"
    r"^(?:node|machine)_(?!namespace)|network|(?:\b|_)fs_|^min(?:imum)?[_. ]|"
    r"align_(?:delta|sum|count|min|stddev)"  # how Google turned a step's samples into one value
)
_CPU = re.compile(r"cpu[_./ ](?:usage|time|cores?)")
_MEMORY = re.compile(r"working[_. ]?set|mem(?:ory)?[_./ ](?:usage|used|bytes)")
_NO_UNIT = re.compile(
    r"seconds|total|time|used|working|set|container|sum|avg|mean|max|i?rate|(?:rate)?[0-9]+[smh]"
)
_UNIT_WORDS = {
    **{"kilobytes": "kB", "kbytes": "kB", "megabytes": "MB", "gigabytes": "GB"},
    **{"kibibytes": "KiB", "mebibytes": "MiB", "gibibytes": "GiB"},
}
_WITH_CACHE = re.compile(r"container_memory_usage_bytes|memory[/_]used_bytes")
_SUMMARY = re.compile(
    r"(?:requests?|requested|limits?|quota|total|sum|all|capacity|allocatable|throttl\w+|"
    r"max|min|avg|average|mean|rss|cache|swap|value)"
)
_USAGE_WORDS = {"cpu", "mem", "memory", "usage", "used", "current", "pod", "-", "|"}


class MetricMeaning(NamedTuple):
    """What a metric's name says of its values."""

    resource: Resource | None = None
    is_usage: bool = True  # as far as the name shows
    scale: float | None = None
    has_cache: bool = False  # it counts page cache that the working set leaves out


@lru_cache(1024)
def describe_metric(name: str) -> MetricMeaning:
    text = name.lower()
    if _NOT_USAGE.search(text):
        return MetricMeaning(is_usage=False)
    if (heading := known_heading(name)) and heading.name in ("cpu", "memory"):
        return MetricMeaning(heading.resource, scale=heading.scale)
    if not (match := _CPU.search(text) or _MEMORY.search(text)):
        return MetricMeaning()
    resource: Resource = "cpu" if match.re is _CPU else "memory"
    scale: float | None = None
    for word in re.findall("[a-z0-9]+", text[match.end() :].partition(".align_")[0]):
        if unit := known_heading(resource + _UNIT_WORDS.get(word, word)):
            scale = scale or unit.scale
        elif not _NO_UNIT.fullmatch(word):
            return MetricMeaning()  # the word may be a unit
    return MetricMeaning(resource, True, scale, bool(_WITH_CACHE.search(text)))


def is_counter_name(metric: str) -> bool:
    return bool(re.search(r"cpu.*(?:seconds_total|[._]time)$", metric.lower()))


@lru_cache(1024)
def role_of(label: str) -> str | None:
    """Returns what a label or a heading names, such as "pod" for k8s.pod.name."""
    if label.endswith("__name__"):
        return "metric"
    text = normalize_heading(label)
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, text)), None)


def read_legend(text: str) -> SeriesLabels:
    """Reads the text that names a series. A total or a limit, which has no pod, gives no labels."""
    if len(text) > _LONGEST_LEGEND:
        return {"legend": text}
    if match := _LABEL_SET.fullmatch(text):
        pairs = [(name, value.strip("\"' ")) for name, value in _LABEL.findall(match[2])]
        return _by_role(re.sub(r"^Value(?: #\w+)?", "", match[1]).strip(), pairs)
    metric, *parts = _GOOGLE_LABEL.split(text.lower() if text.isupper() else text)
    if parts:
        return _by_role(
            _GOOGLE_DETAILS.sub("", metric), list(zip(parts[::2], parts[1::2], strict=True))
        )
    return _read_words(text)


def names_generated_pod(legend: str) -> bool:
    pod = read_legend(legend).get("pod", "")
    return likely_workload_name(pod) != pod


def _by_role(metric: str, pairs: list[tuple[str, str]]) -> SeriesLabels:
    labels = {role: value for name, value in reversed(pairs) if value and (role := role_of(name))}
    if "pod" in labels:  # a spreadsheet may have put the headings in capitals
        labels["pod"] = labels["pod"].lower()
    return {"metric": metric} | labels


def _is_summary(word: str) -> bool:
    """Whether a legend's word marks a total or a setting: `limits`, `cpu_limit` or `db-0-limit`."""
    *before, last = re.split("[-_]", word.lower())
    start = "-".join(before)
    is_whole = start in ("", *_USAGE_WORDS) or likely_workload_name(start) != start
    return is_whole and bool(_SUMMARY.fullmatch(last))


def _read_words(text: str) -> SeriesLabels:
    """Reads a legend that a dashboard's author wrote, such as `shop/web-0` or `web-0 (app)`."""
    words = re.findall(r"[^\s/:,()\[\]]+", text)
    if not words or (text.count("/") != 2 and any(map(_is_summary, words))):
        return {}
    resources = [word for word in words if describe_metric(word).resource]
    names = [word for word in words if word.lower() not in _USAGE_WORDS and word not in resources]
    labels = {"metric": resources[0]} if resources else {}
    if text.count("/") == 2 and len(words) == 3:
        names, labels = words, {}
    pods = [likely_workload_name(name.lower()) != name.lower() for name in names]
    names = [name.lower() if is_pod else name for name, is_pod in zip(names, pods, strict=True)]
    unread = {"legend": text} if any(pods) else {}  # to leave out a pod would change its workload
    if not all(name == "POD" or _POD_NAME.fullmatch(name) for name in names):
        return unread
    if len(names) == 1:
        return labels | {"pod": names[0]}
    if pods == [True, False]:
        return labels | {"pod": names[0], "container": names[1]}
    if (
        (pods[:2] == [False, True] or len(names) == 3)
        and "/".join(names) in text
        and len(names) <= 3
    ):
        return labels | dict(zip(("namespace", "pod", "container"), names, strict=False))
    return unread
