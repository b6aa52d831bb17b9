"""Reads the usage of the control plane's processes on a kubemark master, with `ps` over ssh."""

import asyncio
import os
import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE

from trimtab.base.errors import InputError, SourceError
from trimtab.base.tasks import together
from trimtab.cluster.client.failures import one_line
from trimtab.usage.live.model import Reading

TIMEOUT_SECONDS = 15
_MAX_BYTES = 16 * 2**20
_LIST_PROCESSES = "env LC_ALL=C ps axww -o %cpu,rss,command"  # the only text that a shell reads

# These are strict, because an ssh config's ProxyCommand hands the host and the user to a shell.
_WORD = r"[A-Za-z0-9_][-A-Za-z0-9_.]{0,252}"
_IPV6 = r"[0-9A-Fa-f]{0,4}(?::[0-9A-Fa-f.]{0,15}){2,8}"
_TARGET = re.compile(
    rf"(?:(?P<user>{_WORD})@)?"
    rf"(?:(?P<bare>{_IPV6})|(?:(?P<name>{_WORD})|\[(?P<v6>{_IPV6})\])(?::(?P<port>[0-9]{{1,5}}))?)"
)
_PROCESS = re.compile(r" *([0-9]{1,9}(?:\.[0-9]+)?) +([0-9]{1,15}) +(\S+)(.*)")
_DATA_DIR = re.compile(r" --data-dir[ =]+/var/(\S+)")
_COMPONENT = "/usr/local/bin/kube-"


@dataclass(frozen=True)
class Master:
    host: str
    user: str | None = None
    port: int | None = None


def parse_master(text: str) -> Master:
    match = _TARGET.fullmatch(text.strip())
    if not match or not 0 < int(match["port"] or 22) < 2**16:
        raise InputError(f"{text[:80]!r} is not a host; write it like 10.0.0.2 or me@master:22")
    user = match["user"] or os.environ.get("KUBE_SSH_USER") or None
    if user and not re.fullmatch(_WORD, user):
        raise InputError("KUBE_SSH_USER is not a user's name; fix it")
    port = int(match["port"]) if match["port"] else None
    return Master(match["bare"] or match["name"] or match["v6"], user, port)


async def read_processes(master: Master, ssh_config: Path | None) -> dict[str, Reading]:
    argv = ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ClearAllForwardings=yes"]
    key = os.environ.get("KUBE_SSH_KEY_PATH")
    for flag, value in (("-F", ssh_config), ("-i", key), ("-l", master.user), ("-p", master.port)):
        argv += [flag, str(value)] if value else []
    listing = await _output([*argv, "--", master.host, _LIST_PROCESSES])
    return parse_processes(listing, time.time_ns() // 10**6)


def parse_processes(listing: str, now: int) -> dict[str, Reading]:
    """Parses `ps` output into readings by clusterloader2's names, summing processes of one name."""
    totals: dict[str, tuple[float, int]] = {}
    for match in filter(None, map(_PROCESS.fullmatch, listing.split("\n"))):
        percent, kibibytes, program, arguments = match.groups()
        if program.startswith(_COMPONENT) and (name := program.removeprefix(_COMPONENT)):
            key = f"{name}/{name}"
        elif program.endswith("bin/etcd") and (folder := _DATA_DIR.search(arguments)):
            key = f"etcd/{folder[1]}"
        else:
            continue
        cpu, memory = totals.get(key, (0, 0))
        totals[key] = cpu + float(percent) / 100, memory + int(kibibytes) * 1024
    return {key: Reading(now, cpu, memory) for key, (cpu, memory) in totals.items()}


async def _output(argv: list[str]) -> str:
    try:
        ssh = await asyncio.create_subprocess_exec(
            *argv, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
    except OSError as error:
        raise SourceError(f"cannot run ssh: {error.strerror}; install OpenSSH's client") from None
    assert ssh.stdout and ssh.stderr
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            listing, errors = await together(_read(ssh.stdout), _read(ssh.stderr))
            status = await ssh.wait()
    except TimeoutError:
        raise SourceError(f"ssh gave no answer in {TIMEOUT_SECONDS}s; check --host") from None
    finally:
        if ssh.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(ssh.pid, signal.SIGKILL)  # with any ProxyCommand
            await ssh.communicate()
    if status:
        cause = one_line(errors.strip().rpartition("\n")[2]) or f"status {status}"
        raise SourceError(f"ssh failed ({cause}); check that it logs in without a prompt")
    return listing


async def _read(stream: asyncio.StreamReader) -> str:
    try:
        await stream.readexactly(_MAX_BYTES + 1)
    except asyncio.IncompleteReadError as ended:
        return ended.partial.decode(errors="replace")
    raise SourceError(f"ssh printed over {_MAX_BYTES // 2**20} MiB; check --host")
