"""Time whole trimtab and KRR commands on a running fleet, and check their answers."""

import argparse
import json
import os
import platform
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.fleet.common import FleetError, Json
from benchmarks.fleet.servers import Servers
from benchmarks.fleet.truth import mismatches
from benchmarks.link import Link

MEASURE = Path(__file__).with_name("measure.py")
PRIMED_SECONDS_EARLIER = 600
SLOW_MEGABITS, SLOW_ROUND_TRIP = 50, 0.040
CASES = {
    "cold": "trimtab, empty cache",
    "warm": "trimtab, warm cache",
    "first": "trimtab, first run after installing",
    "slow": "trimtab, empty cache, slow link",
    "proxy": "trimtab, through the API server",
    "query": "trimtab, `--read-method query`",
    "backtest": "`trimtab backtest`, empty cache",
    "help": "`trimtab --help`",
}
KRR_CASES = {"krr": "`krr simple`", "krr-slow": "`krr simple`, slow link"}


class FailedRun(Exception):
    """A command failed or gave wrong answers, so its time means nothing."""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    peak_bytes: float
    prometheus_cpu: float
    moved_bytes: float = 0  # or 0 if no link counted them


Outcome = tuple[Cost | None, str]  # The cost of a correct run, and what the check found.


class Route(NamedTuple):
    """The addresses at which a command finds the fleet, and the link on the way, if any."""

    url: str
    kubeconfig: Path
    link: Link | None = None


class Bench:
    def __init__(self, fleet: Path, trimtab: list[str], scratch: Path) -> None:
        servers = Servers(fleet)
        if not (process := servers.process("prometheus")):
            raise FleetError(f"no fleet is running: `python -m benchmarks.fleet up --dir {fleet}`")
        self.prometheus, self.trimtab, self.scratch = process, trimtab, scratch
        self.truth: Json = json.loads((fleet / "truth.json").read_text())
        flags = dict(word.partition("=")[::2] for word in process.cmdline())
        self.url = f"http://{flags['--web.listen-address']}"
        self.direct = Route(self.url, fleet / "kubeconfig")
        self.has_service = bool(servers.process("tunnel"))
        self.store = scratch / "store"
        self._primed: dict[Route, Path] = {}
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("TRIMTAB_", "KUBERNETES_SERVICE_"))
            and not name.upper().endswith("_PROXY")
        } | {
            "TRIMTAB_CACHE_DIR": str(self.store),
            "XDG_CONFIG_HOME": str(scratch / "config"),
        }

    @contextmanager
    def over(self, link: Link) -> Iterator[Route]:
        """Puts a link in front of both Prometheus and the API server."""
        with link:
            kubeconfig = link.kubeconfig(self.direct.kubeconfig, self.scratch / "kubeconfig")
            yield Route(link.to(self.url), kubeconfig, link)

    def run(
        self, command: Sequence[str], route: Route | None = None, **env: str
    ) -> tuple[Cost, bytes]:
        _, kubeconfig, link = route or self.direct
        figures = self.scratch / "figures"
        cpu_before, bytes_before = sum(self.prometheus.cpu_times()[:2]), link.moved if link else 0
        done = subprocess.run(
            [sys.executable, "-I", "-S", MEASURE, figures, *command],
            env=self.env | {"KUBECONFIG": str(kubeconfig)} | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        server = sum(self.prometheus.cpu_times()[:2]) - cpu_before
        if done.returncode:
            said = (done.stderr or done.stdout).decode(errors="replace")[-1500:]
            raise FailedRun(f"exit status {done.returncode}\n{shlex.join(command)}\n{said}")
        wall, cpu, peak = map(float, figures.read_text().split())
        return Cost(wall, cpu, peak, server, link.moved - bytes_before if link else 0), done.stdout

    def krr(self, command: list[str], name: str) -> Outcome:
        if name == "krr":
            return self._krr_once(command, self.direct)
        with self.over(Link(SLOW_MEGABITS, SLOW_ROUND_TRIP)) as route:
            return self._krr_once(command, route)

    def _krr_once(self, command: list[str], route: Route) -> Outcome:
        hours = str(self.truth["days"] * 24)
        options = ["-p", route.url, "--history_duration", hours, "-f", "json", "-q"]
        cost, output = self.run([*command, "simple", *options], route)
        sized, rows = krr_figures(_parsed(output)), len(self.truth["containers"])
        verdict = f"figures for {sized} of {rows}"
        # It leaves out kube-system, HPAs and thin data by design, but never most of a fleet.
        if sized < rows / 2:
            raise FailedRun(f"{verdict}\nKRR reads back from now: is the fleet too old?")
        return cost, verdict

    def case(self, name: str, runs: int) -> Outcome:
        if name == "help":
            return _median([self.run([*self.trimtab, "--help"])[0] for _ in range(runs)]), ""
        self._primed_cache(self.direct)  # so that no timed run compiles, or waits for the disk
        if name == "slow":
            with self.over(Link(SLOW_MEGABITS, SLOW_ROUND_TRIP)) as route:
                return self._repeated(name, route, runs)
        cost, verdict = self._repeated(name, self.direct, runs)
        # A relay would slow the timed runs, so one more run counts the bytes.
        with self.over(Link()) as route:
            counted, _ = self._once(name, route)
        return replace(cost, moved_bytes=counted.moved_bytes), verdict

    def _repeated(self, name: str, route: Route, runs: int) -> tuple[Cost, str]:
        costs, verdicts = zip(*(self._once(name, route) for _ in range(runs)), strict=True)
        return _median(costs), verdicts[-1]

    def _once(self, name: str, route: Route) -> tuple[Cost, str]:
        """Runs a case of trimtab, and checks its answers."""
        primed = self._primed_cache(route) if name == "warm" else None
        shutil.rmtree(self.store, ignore_errors=True)
        if primed:
            shutil.copytree(primed, self.store)
        options = [] if name == "proxy" else ["--prometheus", route.url]
        options += ["--read-method", "query"] if name == "query" else []
        env = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=self.scratch)} if name == "first" else {}
        command = "backtest" if name == "backtest" else "recommend"
        cost, output = self.run(self._command(command, self.truth["end"], *options), route, **env)
        rows = len(self.truth["containers"])
        if name == "backtest":
            return cost, f"{_judged(_parsed(output))} of {rows} judged"
        if problems := mismatches(self.truth, _parsed(output)):
            raise FailedRun("\n".join([f"{len(problems)} mismatches", *problems[:10]]))
        return cost, f"all {rows} match"

    def _primed_cache(self, route: Route) -> Path:
        """Returns the cache that an earlier run would have left. Each address has its own."""
        if route not in self._primed:
            shutil.rmtree(self.store, ignore_errors=True)
            self.store.mkdir()
            earlier = self.truth["end"] - PRIMED_SECONDS_EARLIER
            self.run(self._command("recommend", earlier, "--prometheus", route.url), route)
            self._primed[route] = self.store.rename(self.scratch / f"primed-{len(self._primed)}")
        return self._primed[route]

    def _command(self, name: str, at: int, *options: str) -> list[str]:
        window = ["--history", f"{self.truth['days']}d", "--at", str(at)]
        return [*self.trimtab, name, *options, *window, "-o", "json"]


def krr_figures(result: Json) -> int:
    """How many containers got both a CPU and a memory request. KRR writes "?" for no figure."""
    requests = [scan["recommended"]["requests"] for scan in result["scans"]]
    return sum(
        all(isinstance(each[resource]["value"], int | float) for resource in ("cpu", "memory"))
        for each in requests
    )


def _judged(backtest: Json) -> int:
    judged = sum(bool(row["comparisons"]) for row in backtest["containers"])
    if judged < len(backtest["containers"]) / 2:
        raise FailedRun(f"only {judged} containers were judged")
    return judged


def _parsed(output: bytes) -> Json:
    try:
        return dict(json.loads(output))
    except ValueError:
        raise FailedRun(f"the output is not JSON\n{output[:300]!r}") from None


def _median(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def table(outcomes: dict[str, Outcome]) -> str:
    heads = ["Wall s", "Client CPU s", "Peak MB", "MB moved", "Prometheus CPU s"]
    heads += ["Times faster", "Share of KRR's Prometheus CPU"] if "krr" in outcomes else []
    rows = [["Command", *heads, "Answers"], ["---", *["---:"] * len(heads), "---"]]
    for name, (cost, verdict) in outcomes.items():
        krr, _ = outcomes.get("krr-slow" if name == "slow" else "krr", (None, ""))
        cells = []
        if cost:
            cells = [f"{cost.wall:.2f}", f"{cost.cpu:.2f}", f"{cost.peak_bytes / 1e6:.0f}"]
        if cost and name != "help":
            moved = f"{cost.moved_bytes / 1e6:.1f}" if cost.moved_bytes else ""
            cells += [moved, f"{cost.prometheus_cpu:.2f}"]
            if krr and name in CASES:
                share = cost.prometheus_cpu / krr.prometheus_cpu
                cells += [f"{krr.wall / cost.wall:.1f}", f"{share:.1%}"]
        padding = [""] * (len(heads) - len(cells))
        rows.append([(CASES | KRR_CASES)[name], *cells, *padding, verdict])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _attempt(name: str, job: Callable[[], Outcome]) -> Outcome:
    print(f"timing {name}", file=sys.stderr)
    try:
        return job()
    except FailedRun as error:
        print(f"{name}: {error}", file=sys.stderr)
        return None, f"**failed: {str(error).splitlines()[0]}**"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    installed = [str(Path(sys.executable).with_name("trimtab"))]
    add = parser.add_argument
    add("--dir", type=Path, required=True, help="the folder of a running fleet")
    add("--krr", type=shlex.split, metavar="CMD", help="the command that runs KRR")
    add("--trimtab", type=shlex.split, metavar="CMD", default=installed, help="another trimtab")
    add("--runs", type=int, default=5, help="runs of each trimtab command (5)")
    add("--only", nargs="+", choices=CASES, default=list(CASES), help="the trimtab cases to time")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    return args


def main() -> None:
    args = _arguments()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            bench = Bench(args.dir.resolve(), args.trimtab, Path(scratch))
        except FleetError as error:
            sys.exit(f"compare: {error}")
        if "proxy" in args.only and not bench.has_service:
            print("skipping proxy: this fleet has no Service for Prometheus", file=sys.stderr)
            args.only.remove("proxy")
        jobs = {name: partial(bench.case, name, args.runs) for name in args.only}
        outcomes = {name: _attempt(name, job) for name, job in jobs.items()}
        if args.krr:  # Last, so that it finds Prometheus's blocks in memory too.
            names = list(KRR_CASES) if "slow" in args.only else ["krr"]
            jobs = {name: partial(bench.krr, args.krr, name) for name in names}
            outcomes = {name: _attempt(name, job) for name, job in jobs.items()} | outcomes
    truth = bench.truth
    print(
        f"{len(truth['containers'])} containers and {truth['days']} days at a "
        f"{truth.get('scrape_seconds', 60)} s scrape, which ended "
        f"{(time.time() - truth['end']) / 3600:.1f} h ago; {os.cpu_count()} cores, "
        f"{platform.machine()}. trimtab's figures are medians of {args.runs} runs. "
        f"The slow link has {SLOW_MEGABITS} Mbit/s and a {SLOW_ROUND_TRIP * 1000:.0f} ms "
        "round trip.\n"
    )
    print(table(outcomes))
    sys.exit(0 if all(cost for cost, _ in outcomes.values()) else 1)


if __name__ == "__main__":
    main()
