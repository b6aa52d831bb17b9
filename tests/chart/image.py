"""Builds the Dockerfile with buildah. For want of a registry, the base is this machine's Python."""

import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.lab.kubelab.common import run

REPOSITORY, TAG = "localhost/trimtab", "test"
PROJECT = Path(__file__).parents[2]
# Wheels may count on these, as they may on the C library.
WHEEL_LIBRARIES = r"lib(?:stdc\+\+|gcc_s|dl|rt|pthread|util|z|resolv)\.so\.\d"
NOT_NEEDED = ("site-packages", "test", "config-*", "*.opt-?.pyc", "idlelib", "*tkinter*", "lib2to3")


def build(folder: Path) -> Path:
    """Gives an archive for `Lab.load`. The store is the folder's own, so builds never meet."""

    def buildah(*words):
        store = ["--root", folder / "store", "--runroot", folder / "run"]
        return run("buildah", *store, "--storage-driver=overlay", *words).strip()

    archive, image = folder / "image.tar", f"{REPOSITORY}:{TAG}"
    try:
        base = buildah("from", "scratch")
        _lay_out_base(Path(buildah("mount", base)))
        settings = {"PATH": "/usr/local/bin:/bin", "LANG": "C.UTF-8"} | _pip_settings()
        buildah("config", *(f"--env={name}={value}" for name, value in settings.items()), base)
        buildah("commit", "--rm", "--quiet", base, "localhost/base")
        options = ["--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base"]
        buildah("build", *options, f"--tag=docker-archive:{archive}:{image}", PROJECT)
    finally:
        buildah("rm", "--all")
        subprocess.run(["umount", folder / "store" / "overlay"], capture_output=True, check=False)
        shutil.rmtree(folder / "store")
    return archive


def _pip_settings():
    """The index to use, and how patiently. Settings that name files would lead nowhere."""
    names = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_DEFAULT_TIMEOUT")
    return {name: os.environ[name] for name in names if name in os.environ} | {
        "PIP_CERT": "/ca.pem"
    }


def _lay_out_base(root: Path) -> None:
    """Python keeps its paths, so that it finds its own library."""

    def copy(source, target=None):
        target = root / Path(target or source).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        if Path(source).is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns(*NOT_NEEDED))
        else:
            shutil.copy(source, target)

    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    for each in filter(None, (python, library, sysconfig.get_config_var("WHEEL_PKG_DIR"))):
        copy(each)
    linked = run("ldd", python, *(library / "lib-dynload").glob("*.so"))
    shared = re.findall(r"(/\S+) \(0x", linked)
    shared += re.findall(rf"=> (/\S+/{WHEEL_LIBRARIES})$", run("/sbin/ldconfig", "-p"), re.M)
    for each in set(shared):
        copy(each)
    copy(os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile, "/ca.pem")
    copy(shutil.which("busybox"), "/bin/busybox")
    for name in ("sh", "mkdir", "chown", "find"):
        (root / "bin" / name).symlink_to("busybox")
    for name in ("usr/local/bin", "etc", "tmp"):
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "usr/local/bin/python").symlink_to(python)
    run("chmod", "-R", "a+rX", root)
    (root / "tmp").chmod(0o1777)
