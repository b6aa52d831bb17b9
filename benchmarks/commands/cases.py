"""Says how to run each command, format and function, and how many rows each must give."""

import inspect
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from uuid import uuid4

import click

import trimtab
from trimtab.base.cli.commands import EXIT_NOT_MEASURED, OptionsCommand, all_commands
from trimtab.cli import main  # noqa: F401 (importing it registers the commands)

from ..fleet.common import HOST, FleetError, Json
from ..fleet.servers import free_ports
from ..operator import webhook
from ..operator.cluster import WORKLOADS_PER_NODE
from .inputs import COPIES, SERIES_END, Inputs
from .timing import run

TRIMTAB = (sys.executable, "-m", "trimtab")

Words = Callable[[Inputs], Sequence[object]]
Count = Callable[[str], int]
Expected = Callable[[Inputs], int]


class Rows(NamedTuple):
    """How to count the rows in a case's output and log, and how many there must be."""

    count: Count
    expected: Expected


class Case(NamedTuple):
    name: str
    covers: tuple[str, ...]  # what it times, as `public_interface` names it
    argv: Words  # prepares the inputs, which is not timed
    size: Expected  # of its input
    rows: Rows
    until: str = ""  # the text that ends the first round of a command that runs until stopped
    after: Words | None = None  # a command that cleans up, and whose rows count too
    status: int = 0  # an exit status that is no failure


def public_interface() -> set[str]:
    """Names every command with each of its formats, and every public function and method."""
    names = set()
    for name, command in all_commands():
        if isinstance(command, OptionsCommand) and "output" in command.flags:
            names |= {f"{name} -o {each}" for each in command.flags["output"].type.choices}
        elif isinstance(command, OptionsCommand) or not isinstance(command, click.Group):
            names.add(name)
    for name in trimtab.__all__:
        value = getattr(trimtab, name)
        if inspect.isfunction(value):
            names.add(f"trimtab.{name}")
        else:
            names |= {f"{name}.{member}" for member in _methods(value)}
    return names


def _methods(public: type) -> Iterator[str]:
    for base in public.__mro__:
        for name, value in vars(base).items() if base.__module__.startswith("trimtab") else ():
            if name[0] != "_" and (inspect.isroutine(value) or isinstance(value, property)):
                yield name


def untimed(cases: Sequence[Case]) -> list[str]:
    """Lists the parts of the public interface that none of the cases times."""
    return sorted(public_interface() - {name for case in cases for name in case.covers})


# Ways to count rows.


def _matches(pattern: str) -> Count:
    return lambda text: len(re.findall(pattern, text, re.MULTILINE))


def _number(pattern: str) -> Count:
    """Reads the count that the output states."""
    return lambda text: sum(int(n.replace(",", "")) for n in re.findall(pattern, text)[:1])


def _listed(*keys: str) -> Count:
    def count(text: str) -> int:
        document, _ = json.JSONDecoder().raw_decode(text)
        return sum(len(document[key]) for key in keys)

    return count


def _says(pattern: str) -> Rows:
    """Checks an output that has no rows by one line that it must hold."""
    return Rows(_matches(pattern), lambda _: 1)


# The sizes of the inputs.


def _containers(inputs: Inputs) -> int:
    return inputs.size.containers


def _saved_rows(inputs: Inputs) -> int:
    return COPIES * inputs.size.containers


def _workloads(rows: Sequence[Json]) -> int:
    return len({(row["namespace"], row["kind"], row["workload"]) for row in rows})


def _saved_workloads(inputs: Inputs) -> int:
    return COPIES * _workloads(inputs.rows)


def _changed(inputs: Inputs) -> int:
    return _workloads([r for r in inputs.rows if r["target"] and r["recommended"] != r["current"]])


def _resized(inputs: Inputs) -> int:
    """Counts the workloads whose requests differ between the two long reports."""
    rows = [row for row in inputs.rows if row["share"]["pods"]]
    return COPIES * _workloads(
        [r for r in rows if r["share"]["current"] != r["share"]["recommended"]]
    )


def _fleet_hpas(inputs: Inputs) -> int:
    return _workloads([row for row in inputs.fleet.truth["containers"] if row["hpa"]])


def _nodes(inputs: Inputs) -> int:
    return inputs.size.nodes


def _pods(inputs: Inputs) -> int:
    return len(inputs.cluster.of_kind("Pod"))


def _running(inputs: Inputs) -> int:
    return sum(len(pod["spec"]["containers"]) for pod in inputs.cluster.of_kind("Pod"))


def _templates(inputs: Inputs) -> int:
    workloads = inputs.cluster.of_kind("Deployment", "StatefulSet", "DaemonSet")
    return sum(len(each["spec"]["template"]["spec"]["containers"]) for each in workloads)


def _hpas(inputs: Inputs) -> int:
    return len(inputs.cluster.of_kind("HorizontalPodAutoscaler"))


def _uneven_nodes(inputs: Inputs) -> int:
    return inputs.size.uneven_nodes


def _steps(inputs: Inputs) -> int:
    return inputs.size.steps


# The commands.


def _command(name: str, words: Words, size: Expected, rows: Rows, **more: object) -> Case:
    """Makes the case of a command. Whatever follows a comma in `name` only describes the case."""
    command = name.partition(",")[0]

    def argv(inputs: Inputs) -> list[object]:
        return [*TRIMTAB, *command.split(), *words(inputs)]

    return Case(name, (command,), argv, size, rows, **more)


def _formats(
    name: str, words: Words, size: Expected, formats: Mapping[str, Count | Rows], also: str = ""
) -> Iterator[Case]:
    """Makes a case for each format. Unless it says otherwise, it has `size` rows.

    `also` names a slower command that prints with the same code, so needs no case for each format.
    """
    command, comma, detail = name.partition(",")
    for format, rows in formats.items():
        checked = rows if isinstance(rows, Rows) else Rows(rows, size)
        case = _command(f"{command} -o {format}{comma}{detail}", words, size, checked)
        yield case._replace(covers=(*case.covers, f"{also} -o {format}")) if also else case


_REPORT_FORMATS: dict[str, Count | Rows] = {
    "table": _number(r"([\d,]+) containers:"),  # it leaves out those that need no change
    "wide": _matches(r"^[a-z][-a-z0-9]*/[-a-z0-9/]+(?: |$)"),
    "json": _listed("containers"),
    "yaml": _matches("^- namespace: "),
    "csv": _matches(r"^[-a-z0-9]+,[A-Z]"),
    "markdown": _number(r"([\d,]+) containers:"),
    "html": _matches('<tr class="row'),
    "patch": Rows(_matches("^kind: (?!Horizontal)"), lambda i: COPIES * _changed(i)),
    "crane": Rows(_matches("^kind: Recommendation"), _saved_workloads),
}


def _in_fleet(inputs: Inputs) -> list[str]:
    return [f"--kubeconfig={inputs.fleet.kubeconfig}"]


def _in_cluster(inputs: Inputs) -> list[str]:
    return [f"--kubeconfig={inputs.cluster.kubeconfig}"]


def _history_commands() -> Iterator[Case]:
    as_json = {"json": _listed("containers")}
    own = {each: _REPORT_FORMATS[each] for each in ("table", "json", "html")}
    yield from _formats("recommend", lambda i: i.scan, _containers, own)
    yield from _formats("recommend, --recorded", lambda i: i.recorded, _containers, as_json)
    yield from _formats(
        "recommend, --from", lambda i: ["--from", i.usage_file], _containers, as_json
    )
    yield _command(
        "explain",
        lambda i: [*i.scan, "-nshop", "deployment/api"],
        _containers,
        Rows(
            _matches("^shop/Deployment/api, container"),
            lambda i: sum((r["namespace"], r["workload"]) == ("shop", "api") for r in i.rows),
        ),
    )
    judged = _says(r"^CPU")
    yield from _formats(
        "backtest", _backtest, _containers, {"table": judged, "wide": judged, **as_json}
    )
    checked = {"table": _says("can work"), "json": _says('"ok": true')}
    yield from _formats("doctor", lambda i: i.scan, _containers, checked)
    yield from _formats(
        "autoscale tune",
        lambda i: i.scan,
        _fleet_hpas,
        {
            "table": _says("^Total "),
            "wide": _says(r"\A\S+ of usage to"),
            "json": _listed("autoscalers", "untuned"),
            "yaml": _matches("^- namespace: "),
            "patch": _says("^# Patches"),
        },
    )


def _backtest(inputs: Inputs) -> list[str]:
    return [*inputs.scan, "--horizon=1d", "--min-history=12h"]


def _saved_report_commands() -> Iterator[Case]:
    yield from _formats(
        "merge", lambda i: i.long_reports[:1], _saved_rows, _REPORT_FORMATS, also="recommend"
    )
    as_json = {"json": _listed("containers")}
    yield from _formats("merge, of shards", lambda i: i.shards, _containers, as_json)
    changed = _says("(?s)\\A.*Changed requests (?:saved|added|cost)(?! nothing)")
    yield from _formats(
        "diff",
        lambda i: i.long_reports,
        _saved_workloads,
        {
            "table": changed,
            "markdown": changed,
            "json": Rows(_listed("workloads"), _resized),
            "html": changed,
        },
    )


def _changing_commands() -> Iterator[Case]:
    def from_report(inputs: Inputs) -> list[object]:
        limits = ("restarts", "resizes")
        scopes = ("", "-per-node", "-per-workload")
        unlimited = [f"--max-{limit}{scope}=10000" for limit in limits for scope in scopes]
        return [
            *_in_fleet(inputs),
            "--report",
            inputs.report,
            *unlimited,
            "--unprotect=kube-system",
        ]

    planned = {
        "in-place": _says(r"^[\d,]+ steps: [\d,]+ ready\.$"),
        "rollout": Rows(_matches(r"^[-\w]+/(?!Horizontal)\w+/[-\w]+ ?(?:\(|$)"), _changed),
    }
    for mode, rows in planned.items():
        yield _command(
            f"apply, --dry-run --mode {mode}",
            lambda i, mode=mode: [*from_report(i), "--dry-run", f"--mode={mode}"],
            _containers,
            rows,
            status=EXIT_NOT_MEASURED,  # it leaves some workloads alone, such as those under an HPA
        )
    yield _command(
        "apply, --files",
        lambda i: ["--report", i.report, "--files", i.write_manifests(), "--yes"],
        _containers,
        Rows(_matches(r"^\+\+\+ (?!.*horizontal)"), _changed),
    )
    yield _command(
        "undo, --list", lambda i: [*_in_fleet(i), "--list"], _containers, _says("record")
    )

    def paused(inputs: Inputs) -> list[str]:
        run([*TRIMTAB, "pause", *_in_fleet(inputs)], inputs.folder)
        return _in_fleet(inputs)

    def resume(inputs: Inputs) -> list[str]:
        return [*TRIMTAB, "resume", *_in_fleet(inputs)]

    yield _command("pause", _in_fleet, _containers, _says("^Paused"), after=resume)
    yield _command("resume", paused, _containers, _says("^Resumed"))


def _live_commands() -> Iterator[Case]:
    items = _listed("items")
    yield from _formats(
        "top, nodes",
        lambda i: ["nodes", *_in_cluster(i)],
        _nodes,
        {"table": _matches("^ip-"), "json": items},
    )
    yield from _formats(
        "top, pods",
        lambda i: ["pods", "-A", *_in_cluster(i)],
        _pods,
        {"table": _matches("service-"), "json": items},
    )
    yield from _formats(
        "autoscale show",
        lambda i: ["-A", *_in_cluster(i)],
        _hpas,
        {
            "table": _matches(r"^team-\d+/\S+ +\d+%"),
            "wide": _matches(r"^\S+ in team-\d+, HPA"),
            "json": _listed("autoscalers"),
            "yaml": _matches("^- namespace: "),
        },
    )
    yield from _formats(
        "pressure",
        _in_cluster,
        _nodes,
        {"table": _number(r"of ([\d,]+) nodes under"), "json": _listed("nodes")},
    )
    yield from _formats(
        "rebalance",
        lambda i: [f"--kubeconfig={i.uneven_cluster.kubeconfig}"],
        _uneven_nodes,
        {"table": _says("^By usage"), "json": _listed("nodes")},
    )
    yield _command(
        "record",
        lambda i: ["-A", "--duration=1s", *_in_cluster(i)],
        _running,
        Rows(_number(r"([\d,]+) samples"), _running),
    )


def _sampling(inputs: Inputs) -> list[str]:
    return ["-A", "--within-requests", *_in_cluster(inputs)]


def _summary(inputs: Inputs) -> object:
    return inputs.saved("summary.json", ["gate", "run", *_sampling(inputs), "-ojson", "true"])


def _gate_commands() -> Iterator[Case]:
    def sampled(inputs: Inputs) -> list[object]:
        """Copies a finished measurement, since the end of each takes a wait of three seconds."""
        kept, copy = inputs.folder / "gate-kept", inputs.folder / "gate"
        if not kept.exists():
            run([*TRIMTAB, "gate", "start", *start(inputs), "--state", kept], inputs.folder)
            with suppress(FleetError):  # a missing file ends the sampler, and keeps its figures
                run([*TRIMTAB, "gate", "gather", "--state", kept, "--baseline=none"], inputs.folder)
        return ["--state", shutil.copytree(kept, copy, dirs_exist_ok=True)]

    def start(inputs: Inputs) -> list[str]:
        return [*_sampling(inputs), "--max-duration=5m"]

    formats = {
        "table": _matches(r"^service-\S+ +CPU"),
        "json": _listed("containers"),
        "clusterloader2": _listed("99"),
        "junit": Rows(_matches(r'<testcase .* cpu"'), _templates),
        "markdown": Rows(_number(r"within ([\d,]+) limits"), lambda i: 2 * _running(i)),
    }
    table = {"table": formats["table"]}
    yield from _formats("gate run", lambda i: [*_sampling(i), "true"], _running, table)
    yield _command(
        "gate start",
        start,
        _running,
        Rows(formats["table"], _running),
        after=lambda _: [*TRIMTAB, "gate", "gather"],
    )
    yield from _formats("gate gather, once sampled", sampled, _running, formats, "gate run")
    budgets = Rows(_matches("^  cpuConstraint"), _templates)
    yield _command("gate init", lambda i: [_summary(i)], _running, budgets)


def _operator_commands() -> Iterator[Case]:
    def address() -> str:
        return f"{HOST}:{free_ports(1)[0]}"

    def workloads(inputs: Inputs) -> int:
        return WORKLOADS_PER_NODE * inputs.size.nodes

    yield _command(
        "operator, until its first pass",
        lambda i: [
            *(*_in_cluster(i), f"--listen={address()}"),
            *("--recorded", f"--data-dir={i.operator_data}"),
        ],
        _pods,
        Rows(_number(r'"sized".*"workloads": ?(\d+)'), workloads),
        until='"sized"',
    )
    yield _command(
        "operator webhook, until ready",
        lambda i: [
            f"--kubeconfig={i.webhook_cluster.kubeconfig}",
            *(f"--listen={address()}", f"--listen-tls={address()}"),
            *(f"--secret=kube-system/{webhook.NAME}", f"--configuration={webhook.NAME}"),
        ],
        workloads,
        Rows(_number(r'"fresh".*"workloads": ?(\d+)'), workloads),
        until='"fresh"',
    )
    yield _command(
        "operator release",
        # It would wait for whoever held the Lease before.
        lambda i: [f"--kubeconfig={i.webhook_cluster.kubeconfig}", f"--lease=default/{uuid4()}"],
        workloads,
        Rows(_matches("^trimtab: (?:gave|lifted)"), lambda _: 0),
    )


# The Python API.


def _python(name: str, code: Callable[[Inputs], str], size: Expected, *covers: str) -> Case:
    """Makes the case of a program that sets `rows` to a collection with `size` items."""

    def argv(inputs: Inputs) -> list[str]:
        return [sys.executable, "-c", f"import trimtab\n{code(inputs)}\nprint('rows', len(rows))"]

    rows = Rows(_number(r"rows (\d+)"), size)
    return Case(name, (name.partition(",")[0], *covers), argv, size, rows)


def _python_functions() -> Iterator[Case]:
    def history(inputs: Inputs) -> str:
        return f"**{inputs.history}, cache=False"

    def cluster(inputs: Inputs) -> str:
        return f"kubeconfig={str(inputs.cluster.kubeconfig)!r}"

    yield _python(
        "trimtab.recommend",
        lambda i: f"rows = trimtab.recommend({history(i)}).containers",
        _containers,
    )
    yield _python(
        "trimtab.backtest",
        lambda i: (
            f"rows = trimtab.backtest({history(i)}, horizon='1d', min_history='12h').containers"
        ),
        _containers,
    )
    yield _python(
        "trimtab.tune",
        lambda i: f"found = trimtab.tune({history(i)})\nrows = found.autoscalers + found.untuned",
        _fleet_hpas,
    )
    yield _python(
        "trimtab.autoscale", lambda i: f"rows = trimtab.autoscale({cluster(i)}).autoscalers", _hpas
    )
    yield _python(
        "trimtab.diff",
        lambda i: f"rows = trimtab.diff(*{[str(each) for each in i.long_reports]}).workloads",
        _resized,
    )
    yield _python(
        "trimtab.usage_series",
        lambda i: (
            f"series = trimtab.usage_series('deployment/web', from_file={str(i.series_file)!r}, "
            f"history='{5 * _steps(i)}m', at='{SERIES_END}')\n"
            "trimtab.render(series), trimtab.to_arrow(series)\n"
            "rows = series.steps()[1:]  # a window includes both of its ends"
        ),
        _steps,
        "UsageSeries.steps",
    )
    yield _python(
        "trimtab.size",
        lambda i: (
            "import numpy\n"
            f"rows = numpy.random.default_rng({i.seed}).lognormal(0, 0.3, {60 * _steps(i)})\n"
            "assert trimtab.size(rows, rows * 2**28, step='5s').cpu > 1"
        ),
        lambda i: 60 * _steps(i),
    )
    yield _python(
        "trimtab.gate",
        lambda i: (
            f"with trimtab.gate({cluster(i)}, all_namespaces=True, within_requests=True) as gate:\n"
            "    pass\n"
            "rows = gate.summary.containers"
        ),
        _running,
    )
    yield _python(
        "trimtab.Collector",
        lambda i: (
            f"with trimtab.Collector({cluster(i)}) as collector:\n"
            "    collector.wait_until_synced()\n"
            "    assert collector.synced and not collector.error\n"
            "    rows = [collector.node(name) for name in collector.nodes()]"
        ),
        _nodes,
        *(
            f"Collector.{each}"
            for each in ("synced", "error", "wait_until_synced", "nodes", "node")
        ),
    )


def _python_results() -> Iterator[Case]:
    def loaded(inputs: Inputs) -> str:
        return f"report = trimtab.load({str(inputs.long_reports[0])!r})\n"

    yield _python("trimtab.load", lambda i: loaded(i) + "rows = report.containers", _saved_rows)
    yield _python(
        "trimtab.render, with load",
        lambda i: loaded(i) + "rows = trimtab.render(report, 'csv').splitlines()[1:]",
        _saved_rows,
    )
    yield _python(
        "trimtab.to_arrow, with load",
        lambda i: loaded(i) + "rows = trimtab.to_arrow(report)",
        _saved_rows,
    )
    yield _python(
        "a report's methods, with load",
        lambda i: (
            loaded(i) + "repr(report)\n"
            "rows = [row.current.replace('cpu', 1, 2) for row in report.containers]\n"
            "rows = [row.limits.otherwise(row.requests).replace('cpu', 2) for row in rows]\n"
            "rows = [trimtab.Amounts.of(lambda resource: row[resource]) for row in rows]"
        ),
        _saved_rows,
        *("Resources.replace", "Amounts.otherwise", "Amounts.replace", "Amounts.of"),
    )
    yield _python(
        "a gate summary's methods, with load and to_arrow",
        lambda i: (
            f"summary = trimtab.load({str(_summary(i))!r})\n"
            "assert not summary.violations\n"
            "[each.describe(each.key) for each in summary.comparisons]\n"
            "[each.name for each in summary.interruptions + summary.containers]\n"
            "[(each.at_request('cpu'), each.budget_names) for each in summary.containers]\n"
            "rows = trimtab.to_arrow(summary)"
        ),
        _running,
        *("GateSummary.violations", "LimitCheck.describe", "Interruption.name"),
        *("Measured.name", "Measured.at_request", "Measured.budget_names"),
    )


CASES = (
    *_history_commands(),
    *_saved_report_commands(),
    *_changing_commands(),
    *_live_commands(),
    *_gate_commands(),
    *_operator_commands(),
    _command("completion", lambda _: ["bash"], lambda _: 1, _says(r"^_trimtab_completion\(\)")),
    *_python_functions(),
    *_python_results(),
)
