"""Names containers by their workloads, since the names of pods change from run to run."""

from collections.abc import Sequence

from trimtab.features.gate.model import Interruption, Measured, WorkloadTotal
from trimtab.k8s.attribution import likely_workload_name

PodContainer = Measured | Interruption


class WorkloadNames:
    """Gives the containers of one run the names that budgets, baselines and reports use."""

    def __init__(self, containers: Sequence[Measured]) -> None:
        self._nodes = {each.pod for each in containers if each.kind == "system"}
        self._recorded = {each.workload for each in containers}

    def guessed(self, pod: str) -> str:
        """Returns the workload's name that a pod's name suggests."""
        return likely_workload_name(pod, self._node_in(pod))

    def _node_in(self, pod: str) -> str:
        """Returns the node whose name ends this pod's, as it does a static pod's, if any."""
        endings = (pod[index + 1 :] for index, char in enumerate(pod) if char == "-")
        return next((each for each in endings if each in self._nodes), "")

    def workload(self, each: PodContainer) -> str:
        """Returns the name of a container's workload, without a part that the next run changes."""
        if not each.workload:
            return self.guessed(each.pod)
        if each.workload != each.pod:
            return each.workload
        # The pod has no controller. An ordinal at the end of its name was chosen, and stays.
        numbered = each.pod.rpartition("-")[2].isdigit() and not self._node_in(each.pod)
        return each.pod if numbered else self.guessed(each.pod)

    def key(self, each: PodContainer) -> str:
        """Returns WORKLOAD/CONTAINER, or the plain name of what does not run in a pod."""
        if isinstance(each, Measured) and each.kind != "container":
            return each.name if each.pod == "etcd" else each.container
        return f"{self.workload(each)}/{each.container}"

    def budget_keys(self, each: PodContainer | WorkloadTotal) -> list[str]:
        """Lists the keys that select a container in a constraints file, the most specific first."""
        if isinstance(each, Measured) and each.kind != "container":
            return list(each.budget_names)
        workloads = [each.workload]
        if not isinstance(each, WorkloadTotal):
            workloads.append(self.workload(each))
            # `gate init` writes the guessed name if a summary records no workloads.
            if (guessed := self.guessed(each.pod)) not in self._recorded:
                workloads.append(guessed)
        keys = [f"{name}/{each.container}" for name in dict.fromkeys(workloads) if name]
        return [*(f"{each.namespace}/{key}" for key in keys), *keys, each.container]
