"""Finding and installing the programs that the lab runs."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .common import LabError

CNI_DIR = Path("/usr/lib/cni")

# Debian package -> a program that it provides.
DEBIAN_CONTROL = {
    "iproute2": "ip",
    "openssl": "openssl",
    "prometheus": "prometheus",
    "util-linux": "unshare",
}
DEBIAN_NODE = {
    "busybox-static": "busybox",
    "containerd": "containerd",
    "containernetworking-plugins": str(CNI_DIR / "bridge"),
    "e2fsprogs": "mkfs.ext4",
    "iptables": "iptables",
    "runc": "runc",
}
# Not part of the cluster; the fleet and the tests of metrics stores use it.
DEBIAN_STORES = {"victoria-metrics": "victoria-metrics"}
# For the chart's tests, which build the Dockerfile.
DEBIAN_BUILDER = {"buildah": "buildah"}
# For the tests of heap sizing, which also need Go from conda-forge.
DEBIAN_RUNTIMES = {"default-jdk-headless": "javac", "nodejs": "node"}
# For the tests of pull requests.
DEBIAN_GIT = {"git": "git"}
SERVICES = {"containerd", "prometheus", "victoria-metrics"}
SERVICE_POLICY = Path("/usr/sbin/policy-rc.d")
# The versions of Kubernetes and of Helm. Most tests use only the newest.
NEWEST, OLDEST = ("1.34", "4"), ("1.29", "3")
CONDA_PROGRAMS = [
    "etcd",
    "helm",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubectl",
    "kubelet",
]


def bin_dir() -> Path:
    return _programs_dir("TRIMTAB_LAB_BIN", "kubernetes")


def oldest_bin_dir() -> Path:
    """Returns the folder with the oldest Kubernetes and Helm that trimtab supports."""
    return _programs_dir("TRIMTAB_LAB_OLDEST_BIN", "oldest")


def go_bin_dir() -> Path:
    return _programs_dir("TRIMTAB_LAB_GO_BIN", "go")


def gitea_bin_dir() -> Path:
    return _programs_dir("TRIMTAB_LAB_GITEA_BIN", "gitea")


def _programs_dir(variable: str, name: str) -> Path:
    if chosen := os.environ.get(variable):
        return Path(chosen).resolve()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "trimtab-lab" / name / "bin"


def search_path() -> str:
    return f"{bin_dir()}:/usr/sbin:/usr/bin:/sbin:/bin"


def _missing_conda(folder: Path) -> list[str]:
    return [name for name in CONDA_PROGRAMS if not (folder / name).exists()]


def _missing_debian(packages: dict[str, str]) -> list[str]:
    return [
        name for name, program in packages.items() if not shutil.which(program, path=search_path())
    ]


def require(with_nodes: bool) -> None:
    packages = DEBIAN_CONTROL | DEBIAN_NODE if with_nodes else DEBIAN_CONTROL
    if missing := _missing_debian(packages) + _missing_conda(bin_dir()):
        raise LabError(f"missing {', '.join(missing)}: run `cluster install`")


def require_runtimes() -> None:
    missing = _missing_debian(DEBIAN_RUNTIMES)
    if not (go_bin_dir() / "go").exists():
        missing.append("go")
    if missing:
        raise LabError(f"missing {', '.join(missing)}: run `cluster install`")


def _call(*argv: str) -> None:
    if not shutil.which(argv[0]):
        raise LabError(f"{argv[0]} is needed to install the lab's programs")
    if subprocess.call(argv, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}):
        raise LabError(f"{' '.join(argv)} failed")


@contextlib.contextmanager
def _services_forbidden() -> Iterator[None]:
    """Debian starts a package's service as it installs it, unless the policy script says no."""
    with contextlib.ExitStack() as stack:
        if not SERVICE_POLICY.exists():  # One that exists is the administrator's own choice.
            stack.callback(SERVICE_POLICY.unlink)
            SERVICE_POLICY.write_text("#!/bin/sh\nexit 101\n")
            SERVICE_POLICY.chmod(0o755)
        yield


def _install_debian(packages: set[str]) -> None:
    _call("apt-get", "update")
    with _services_forbidden():
        _call("apt-get", "install", "-y", "--no-install-recommends", *sorted(packages))
    for service in sorted(packages & SERVICES):  # Nor may they start at the next boot.
        if shutil.which("systemctl"):
            _call("systemctl", "disable", service)
        elif Path("/etc/init.d", service).exists():
            _call("update-rc.d", service, "disable")


def install() -> None:
    packages = DEBIAN_CONTROL | DEBIAN_NODE | DEBIAN_STORES | DEBIAN_BUILDER | DEBIAN_RUNTIMES
    wanted = set(_missing_debian(packages | DEBIAN_GIT))
    # The plain busybox package has the same program name, but it cannot run in an empty image.
    if subprocess.run(
        ["dpkg", "-s", "busybox-static"], capture_output=True, check=False
    ).returncode:
        wanted.add("busybox-static")
    if wanted:
        _install_debian(wanted)
    _install_kubernetes(bin_dir(), "TRIMTAB_LAB_BIN", *NEWEST)
    _install_kubernetes(oldest_bin_dir(), "TRIMTAB_LAB_OLDEST_BIN", *OLDEST)
    if not (go_bin_dir() / "go").exists():
        _install_conda(go_bin_dir(), "TRIMTAB_LAB_GO_BIN", ["go"], ["go-nocgo"])
    if not (gitea_bin_dir() / "gitea").exists():
        _install_conda(gitea_bin_dir(), "TRIMTAB_LAB_GITEA_BIN", ["gitea"], ["gitea=1.25"])


def _install_kubernetes(folder: Path, variable: str, kubernetes: str, helm: str) -> None:
    if missing := _missing_conda(folder):
        packages = [f"kubernetes-{part}={kubernetes}" for part in ("server", "node", "client")]
        _install_conda(folder, variable, missing, [*packages, f"kubernetes-helm={helm}", "etcd"])


def _install_conda(folder: Path, variable: str, missing: list[str], packages: list[str]) -> None:
    if os.environ.get(variable):
        raise LabError(f"{variable} lacks {', '.join(missing)}")
    where = ("-p", str(folder.parent), "-c", "conda-forge")
    _call("micromamba", "create", "-y", "-q", *where, *packages)
