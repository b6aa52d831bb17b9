"""Renders releases with `helm template`, in parallel, and each of them only once."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Generic, Self, TypeVar

from trimtab.base.errors import SourceError
from trimtab.base.text import readable
from trimtab.features.apply.model.rendering import (
    ChartReference,
    HelmChart,
    HelmFailure,
    RenderRequest,
)
from trimtab.features.apply.readers.helm.chart_files import pack
from trimtab.features.apply.readers.helm.charts import SCHEMA, AssembledChart, ChartAssembler
from trimtab.features.apply.readers.helm.failures import why_not_rendered
from trimtab.features.apply.readers.helm.process import (
    HelmError,
    HelmLimitError,
    ProcessLimits,
    isolated_environment,
    run_helm,
)
from trimtab.features.apply.readers.helm.sources import ChartSources

RENDER_LIMITS = ProcessLimits(cpu_seconds=15, seconds=120, memory_mib=1024, output_mib=32)
MAX_PARALLEL = 8

# Charts ask whether the cluster has these APIs, and some refuse to render without them. With no
# cluster, Helm knows only the built-in groups, and none of their kinds.
_COMMON_APIS = {
    "apps/v1": "DaemonSet Deployment StatefulSet",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "autoscaling.k8s.io/v1": "VerticalPodAutoscaler",
    "batch/v1": "CronJob Job",
    "cert-manager.io/v1": "Certificate ClusterIssuer Issuer",
    "gateway.networking.k8s.io/v1": "Gateway GRPCRoute HTTPRoute",
    "keda.sh/v1alpha1": "ScaledObject",
    "monitoring.coreos.com/v1": "PodMonitor Probe PrometheusRule ServiceMonitor",
    "networking.k8s.io/v1": "Ingress IngressClass NetworkPolicy",
    "policy/v1": "PodDisruptionBudget",
}
_API_VERSIONS = [
    name
    for group, kinds in _COMMON_APIS.items()
    for name in (group, *(f"{group}/{kind}" for kind in kinds.split()))
]
_WORD = re.compile(r"\w[\w./+-]{0,252}", re.ASCII)

_Key = TypeVar("_Key", bound=Hashable)
_Result = TypeVar("_Result")


class Helm:
    """Implements ChartRenderer with the user's `helm`, which runs only once a release needs it.

    Use it in a `with` block, whose end removes the temporary copies of charts.
    """

    def __init__(
        self,
        charts: Mapping[str, str | Path] | None = None,
        *,
        fetch: bool = False,
        kube_version: str | None = None,
        limits: ProcessLimits = RENDER_LIMITS,
    ) -> None:
        self._given, self._fetch = charts or {}, fetch
        self._kube_version, self._limits = kube_version, limits
        self._cleanup = contextlib.ExitStack()
        self._find = _Once[ChartReference, Path](lambda chart: self._sources.find(chart))
        self._assembled = _Once(self._assemble)
        self._archive = _Once(self._pack)
        self._rendered = _Once(self._render)
        self._stopped: dict[tuple[ChartReference, str, str], HelmFailure] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def chart(self, reference: ChartReference) -> HelmChart | HelmFailure:
        try:
            return self._assembled(reference).chart
        except HelmError as error:
            return HelmFailure(str(error))

    def render(self, requests: Sequence[RenderRequest]) -> list[str | HelmFailure]:
        if not requests:
            return []
        try:
            _ = self._sources  # The threads share this and its folder, so it is made first.
            with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_PARALLEL)) as pool:
                return list(pool.map(self._rendered, requests))
        except OSError as error:
            raise SourceError(
                f"cannot render Helm charts: {error.strerror}; check the temporary folder (TMPDIR)"
            ) from None

    @functools.cached_property
    def _scratch(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="trimtab-")))

    @functools.cached_property
    def _sources(self) -> ChartSources:
        return ChartSources(self._given, self._scratch, fetch=self._fetch)

    def _assemble(self, chart: ChartReference) -> AssembledChart:
        return ChartAssembler(self._find).assemble(chart)

    def _render(self, request: RenderRequest) -> str | HelmFailure:
        release = (request.chart, request.release, request.namespace)
        if release in self._stopped:  # Other values would only reach the same limit again.
            return self._stopped[release]
        try:
            return self._template(request, self._assembled(request.chart))
        except HelmLimitError as error:
            reason = f"{error}; check the chart for a loop, or edit its values by hand"
            return self._stopped.setdefault(release, HelmFailure(reason))
        except HelmError as error:
            return HelmFailure(str(error))

    def _template(self, request: RenderRequest, chart: AssembledChart) -> str:
        flags = self._flags(request)
        archive = self._archive((request.chart, request.edited_files, request.check_schema))
        with contextlib.ExitStack() as stack:
            # These files have no name, so that not even a kill leaves values on the disk.
            handles = []
            for text in request.values:
                file = stack.enter_context(tempfile.TemporaryFile())
                file.write(readable(text).encode())
                file.seek(0)
                handles.append(file.fileno())
            flags += [f"--values=/dev/fd/{handle}" for handle in handles]
            arguments = ["template", *flags, "--", request.release, str(archive)]
            output = run_helm(arguments, isolated_environment(self._scratch), self._limits, handles)
        if not output.succeeded:
            cause = why_not_rendered(output.stderr, chart.files)
            raise HelmError(f"cannot render the chart {chart.chart.name}: {cause}")
        return output.stdout

    def _flags(self, request: RenderRequest) -> list[str]:
        namespace = request.namespace or "default"
        version = request.kube_version or self._kube_version
        words = {
            "name": [request.release],
            "namespace": [namespace],
            "Kubernetes version": [version] if version else [],
            "list of API versions": list(request.api_versions),
        }
        for what, each in words.items():
            if not all(map(_WORD.fullmatch, each)):
                raise HelmError(f"the release's {what} is not valid; correct it")
        return [
            "--skip-tests",
            f"--namespace={namespace}",
            f"--api-versions={','.join([*_API_VERSIONS, *request.api_versions])}",
            *([f"--kube-version={version}"] if version else []),
        ]

    def _pack(self, wanted: tuple[ChartReference, tuple[tuple[str, str], ...], bool]) -> Path:
        reference, edited, check_schema = wanted
        files = self._assembled(reference).files | {
            path: readable(text).encode() for path, text in edited
        }
        if not check_schema:
            files = {p: content for p, content in files.items() if p.rpartition("/")[2] != SCHEMA}
        archive = Path(tempfile.mkdtemp(dir=self._scratch), "chart.tgz")
        pack(files, archive)
        return archive


class _Once(Generic[_Key, _Result]):
    """Remembers a function's results and errors. Threads that ask at once share one call."""

    def __init__(self, function: Callable[[_Key], _Result]) -> None:
        self._function = function
        self._answers: dict[_Key, Future[_Result]] = {}

    def __call__(self, key: _Key) -> _Result:
        ours: Future[_Result] = Future()
        answer = self._answers.setdefault(key, ours)
        if answer is ours:
            try:
                ours.set_result(self._function(key))
            except BaseException as error:  # noqa: BLE001 (the last line raises it again)
                ours.set_exception(error)
        return answer.result()
