"""Start or stop a benchmark fleet. See benchmarks/README.md."""

import argparse
import shlex
import sys
import time
from pathlib import Path

from .build import MIN_CONTAINERS, RECORDERS, Recipe, serve, serve_victoria
from .common import FleetError
from .servers import KUBERNETES_PROGRAMS, Servers, program

SCRAPES = {"60s": 60, "30s": 30, "15s": 15}


def up(args: argparse.Namespace) -> None:
    root: Path = args.dir
    stores = ("prometheus", "victoria-metrics") if args.victoria else ("prometheus",)
    for name in (*KUBERNETES_PROGRAMS, *stores):
        program(name)
    port_file = root / "port"
    if not (root / "truth.json").exists() and set(root.glob("*")) - {port_file}:
        raise FleetError(f"{root} is neither empty nor a loaded fleet; remove it or choose another")
    root.mkdir(parents=True, exist_ok=True)
    servers = Servers(root, detached=True)
    saved = int(port_file.read_text()) if port_file.exists() else None
    port = args.port or saved or 21000
    if port != saved:
        servers.stop()
        port_file.write_text(str(port))
    recipe = Recipe(
        args.containers, args.days, args.seed, args.traces, SCRAPES[args.scrape], args.names
    )
    try:
        _, prometheus, truth = serve(servers, range(port, port + 4), recipe)
        victoria = serve_victoria(servers, port + 4) if args.victoria else None
    except BaseException:
        servers.stop()
        raise
    print(
        f"{len(truth['containers'])} containers, {truth['samples']:,} samples, "
        f"shapes from {', '.join(truth['traces']) or 'a synthetic model'}; "
        f"history ended {(time.time() - truth['end']) / 60:.0f} min ago",
        file=sys.stderr,
    )
    print(f"export KUBECONFIG={shlex.quote(str(root / 'kubeconfig'))}")
    print(f"export PROMETHEUS_URL={prometheus}")
    if victoria:
        print(f"export VICTORIA_URL={victoria}")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    start = commands.add_parser("up", help="load a fleet, or restart a loaded one")
    stop = commands.add_parser("down", help="stop a fleet's servers and keep its data")
    for command in (start, stop):
        command.add_argument("--dir", type=lambda text: Path(text).resolve(), required=True)
    start.add_argument("--containers", type=int, default=300, help="rows in a report (300)")
    start.add_argument("--days", type=int, default=14, help="length of the history (14)")
    start.add_argument("--traces", type=Path, help="a folder of Parquet traces to take shapes from")
    start.add_argument("--scrape", choices=SCRAPES, default="60s", help="the interval (60s)")
    start.add_argument(
        "--names", choices=RECORDERS, default="cadvisor", help="of metrics (cadvisor)"
    )
    start.add_argument("--seed", type=int, default=1)
    start.add_argument("--port", type=int, help="first of five loopback ports (21000)")
    start.add_argument("--victoria", action="store_true", help="also serve from VictoriaMetrics")
    args = parser.parse_args()
    if args.command == "up":
        if args.containers < MIN_CONTAINERS or args.days < 1:
            parser.error(f"--containers must be at least {MIN_CONTAINERS}, and --days at least 1")
        if args.victoria and args.names != "cadvisor":
            parser.error("--victoria copies only cAdvisor's series; leave out --names")
        if args.traces and not any(args.traces.glob("*.parquet")):
            parser.error(f"no Parquet files in {args.traces}")
    return args


def main() -> None:
    args = _arguments()
    try:
        if args.command == "up":
            up(args)
        else:
            Servers(args.dir).stop()
    except FleetError as error:
        sys.exit(f"fleet: {error}")


if __name__ == "__main__":
    main()
