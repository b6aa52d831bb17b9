"""The gate's options, for the command line and the Python API. It must be quick to import."""

from typing import Literal, TypedDict

from trimtab.base.option_table import Duration, FilePath, Texts


class GateOptions(TypedDict, total=False):
    """Each is named after its flag, and takes what the flag takes."""

    kubeconfig: FilePath
    context: str
    namespace: Texts
    all_namespaces: bool

    period: Duration
    master_period: Duration
    max_duration: Duration  # for `gate start`
    kubelet_route: Literal["auto", "proxy", "direct"]
    kubelet_port: str | int
    kubelet_ca_file: FilePath
    kubelet_insecure_tls: bool
    provider: str
    nodes: str | int
    host: str
    ssh_config: FilePath

    constraints: FilePath
    baseline: FilePath
    tolerance: str | float
    allow_partial: bool

    save: FilePath
    junit: FilePath
    markdown: FilePath


DEFAULTS: GateOptions = {
    "namespace": "kube-system",
    "period": "60s",
    "master_period": "10s",
    "max_duration": "6h",
    "kubelet_route": "auto",
    "tolerance": "20%",
}
HEADROOM = "50%"
STATE = ".trimtab-gate"
