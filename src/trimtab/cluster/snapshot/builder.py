"""Groups the objects of one namespace into workloads, for a scan and for the operator's cache.

Each workload is joined with its live pods, which show what admission injects into its template.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from trimtab.base.resources import Resources
from trimtab.cluster.snapshot import entries, flagger
from trimtab.k8s.annotations import layered, own_annotations
from trimtab.k8s.attribution import is_named_after, job_group, likely_parent
from trimtab.k8s.autoscaling import Autoscaler, Trigger
from trimtab.k8s.owners import API_VERSIONS, is_part_of, key_of, without_group
from trimtab.k8s.pod_groups import group_pods, may_group
from trimtab.k8s.snapshot import LimitRange, Namespace, Quota
from trimtab.k8s.wire import controllers, patch_targets
from trimtab.k8s.workloads import Incident, Labels, ObjectReference, Owner, Pod, PodSpec, Workload

# These rank the substitutes for a pod template that was not read, worst first. An operator's custom
# resource may own maintenance Jobs as well as long-running pods.
_BATCH_POD, _JOB_TEMPLATE, _SERVING_POD = range(3)


class _Example(NamedTuple):
    """A pod or a Job that describes its owner, in case the owner's template is not read."""

    rank: tuple[int, bool, int]  # the rank above, whether it is active, and when it was created
    spec: PodSpec
    labels: Labels
    annotations: Labels
    pod: Pod | None = None


class NamespaceBuilder:
    """Builds a Namespace from objects that are added in any order.

    If Jobs are added before pods, only the latest of the plainly finished pods is kept.
    """

    def __init__(self, name: str, job_label: str | None) -> None:
        self._name = name
        self._job_label = job_label
        self._controllers: dict[Owner, Workload] = {}
        self._template_users: dict[Owner, list[Owner]] = defaultdict(list)
        self._scaled_through: dict[Owner, list[Owner]] = defaultdict(list)
        self._primaries: dict[Owner, Owner] = {}  # Flagger's, by the object that each copies
        self._parents = entries.Parents()
        self._examples: dict[Owner, _Example] = {}
        self._references: dict[Owner, ObjectReference] = {}
        self._job_groups: dict[Owner, Owner | None] = {}  # by the Jobs' owner; None if several
        self._pods: list[Pod] = []
        self._groupable: list[Pod] = []
        self._last_runs: dict[Owner, Pod] = {}
        self._autoscalers: dict[Owner, list[Autoscaler]] = defaultdict(list)
        self._triggers: dict[str, tuple[Trigger, ...] | None] = {}  # by ScaledObject
        self._limit_ranges: list[LimitRange] = []
        self._quotas: list[Quota] = []

    def add_pod(self, pod: Pod) -> None:
        if self._job_label and may_group(pod) and pod.labels.get(self._job_label):
            self._groupable.append(pod)
        else:
            self._add_to_owner(pod)

    def _add_to_owner(self, pod: Pod) -> None:
        key = self._parents.top(pod.owner) if pod.owner else Owner("Pod", pod.name)
        if not pod.owner:
            self._controllers[key] = controllers.of_bare_pod(pod)
        elif key == pod.owner and pod.metadata.reference:
            self._references.setdefault(key, pod.metadata.reference)
        rank = (
            _BATCH_POD if pod.spec.runs_to_completion else _SERVING_POD,
            pod.active,
            pod.created,
        )
        self._offer(key, _Example(rank, pod.spec, pod.labels, pod.metadata.annotations, pod))
        if pod.owner and key != pod.owner and _is_plain_run(pod, pod.owner):
            last = self._last_runs.get(key, pod)
            self._last_runs[key] = max(pod, last, key=lambda each: each.created)
        else:
            self._pods.append(pod)

    def add_controller(self, entry: entries.ControllerEntry | entries.RevisionEntry) -> None:
        if isinstance(entry, entries.RevisionEntry):
            self._add_child(entry.key, entry.reference, entry.containers)
            return
        workload, reference, labels = entry.workload, entry.reference, entry.job_labels
        key, owner = workload.key, key_of(reference) if reference else None
        if labels is not None and (parent := self._parent_of_job(owner, labels)):
            rank = (_JOB_TEMPLATE, False, workload.created or 0)
            self._offer(parent, _Example(rank, workload.spec, labels, workload.annotations))
            if reference and parent == owner:
                self._add_child(key, reference, _names(workload.spec))
            else:
                self._parents.add(key, parent, _names(workload.spec))
            return
        self._controllers[key] = workload
        if original := flagger.original_of(key, reference):
            self._primaries[original] = key
        if entry.template_of:
            self._template_users[entry.template_of].append(key)
        if owner and not workload.batch:  # an operator passes its resource's replica count on
            self._scaled_through[key].append(owner)

    def add_autoscaler(self, entry: entries.AutoscalerEntry) -> None:
        self._autoscalers[entry.scaled].append(entry.autoscaler)

    def add_scaled_object(self, entry: entries.AutoscalerEntry) -> None:
        """Adds a ScaledObject. Call this after all the HPAs have been added.

        KEDA deletes the HPA of a paused ScaledObject, and makes it again when the pause ends. So
        a trigger ties the request down whether or not the HPA exists now.
        """
        implied, existing = entry.autoscaler, self._autoscalers[entry.scaled]
        self._triggers[implied.scaled_object] = implied.triggers
        if implied.metrics and all(e.scaled_object != implied.scaled_object for e in existing):
            existing.append(implied)

    def add_limit_ranges(self, limit_ranges: Iterable[LimitRange]) -> None:
        self._limit_ranges += limit_ranges

    def add_quota(self, quota: Quota) -> None:
        self._quotas.append(quota)

    def lacks(self, kind: str) -> bool:
        """Whether a pod or a controller is owned by an object of this kind that was not added."""
        guessed = (self._likely_parent(key) for key in self._examples if key not in self._parents)
        return any(
            key and key.kind == kind and key not in self._controllers and key not in self._parents
            for key in (*self._references, *guessed)
        )

    def build(
        self,
        annotations: Labels,
        evictions: Iterable[Incident] = (),
        *,
        autoscalers_known: bool,
        scaled_objects_known: bool = True,
    ) -> Namespace:
        """Groups the added objects into workloads. `annotations` are the Namespace's own."""
        self._adopt_unlisted()
        self._borrow_templates()
        groups = self._pod_groups()
        pods: dict[Owner, list[Pod]] = defaultdict(list)
        for pod in (*self._pods, *self._last_runs.values()):
            pods[self._parents.top(pod.owner or Owner("Pod", pod.name))].append(pod)
        examples, self._examples = self._examples, {}
        for key, example in examples.items():
            self._offer(self._parents.top(key), example)
        for owner, group in self._job_groups.items():
            if group and owner not in self._examples:  # so that its deleted Jobs count too
                self._parents.add(owner, group)
        self._merge_primaries(pods)
        keys = {*self._controllers, *self._examples}
        workloads = [self._finished(key, pods[key], annotations) for key in keys]
        workloads += (self._of_pod_group(key, each, annotations) for key, each in groups.items())
        namespace = Namespace(
            self._name,
            tuple(sorted(workloads, key=lambda each: each.key)),
            tuple(self._limit_ranges),
            tuple(self._quotas),
            self._parents,
            autoscalers_known,
            tuple(evictions),
            scaled_objects_known,
        )
        return _with_plain_kinds(namespace)

    def _add_child(self, key: Owner, reference: ObjectReference, names: frozenset[str]) -> None:
        parent = key_of(reference)
        self._parents.add(key, parent, names)
        self._references.setdefault(parent, reference)

    def _offer(self, owner: Owner, example: _Example) -> None:
        if example.rank >= self._examples.get(owner, example).rank:
            self._examples[owner] = example

    def _group(self, labels: Labels) -> Owner | None:
        value = labels.get(self._job_label or "")
        return job_group(self._job_label, value) if self._job_label and value else None

    def _pod_groups(self) -> dict[Owner, list[Pod]]:
        """Groups pods by the label. A resource that has long-running pods keeps all its pods."""
        if not (self._job_label and self._groupable):
            return {}
        serving = (key for key, each in self._examples.items() if each.rank[0] == _SERVING_POD)
        lasting = {self._parents.top(key) for key in serving if key.kind != "Pod"}
        for pod in self._groupable:
            if pod.owner in lasting:
                self._add_to_owner(pod)
        return group_pods((p for p in self._groupable if p.owner not in lasting), self._job_label)

    def _of_pod_group(self, key: Owner, pods: list[Pod], annotations: Labels) -> Workload:
        newest = max(pods, key=lambda pod: (pod.active, pod.created))
        owner = newest.metadata.reference
        creator = f"what creates them (the newest belongs to {key_of(owner)})" if owner else ""
        group = Workload(
            namespace=self._name,
            kind=key.kind,
            name=key.name,
            spec=newest.spec,
            api_version="v1",
            labels=newest.labels,
            annotations=layered(annotations, own_annotations(newest.metadata.annotations)),
            batch=True,
            change_at=f"These pods share the label {key.name.partition(':')[0]}: change "
            f"{creator or 'what creates them, such as the pod template of a CI runner'}.",
        )
        return with_pods(group, pods, self._parents, newest)

    def _parent_of_job(self, owner: Owner | None, labels: Labels) -> Owner | None:
        if owner and owner.kind == "CronJob":
            return owner
        group = self._group(labels)
        if not (owner and is_part_of("Job", owner.kind)):
            return group
        if group and self._job_groups.setdefault(owner, group) != group:
            self._job_groups[owner] = None
        return group or owner

    def _likely_parent(self, child: Owner) -> Owner | None:
        if child in self._controllers:
            return None
        labels = self._examples[child].labels
        parent = likely_parent(child, labels)
        if child.kind == "Job" and parent not in self._controllers:
            return self._group(labels) if child in self._references else None
        return parent

    def _adopt_unlisted(self) -> None:
        """Guesses the owners of ReplicaSets and Jobs that are forbidden, or newer than the list."""
        for key in self._examples:
            if key not in self._parents and (parent := self._likely_parent(key)):
                self._parents.add(key, parent)

    def _borrow_templates(self) -> None:
        """Copies workloadRef templates to Rollouts, and drops objects that only lend theirs."""
        for source, users in self._template_users.items():
            holder = None if source.kind == "Rollout" else self._controllers.get(source)
            for key in users:
                self._controllers[key] = controllers.with_borrowed_template(
                    self._controllers[key], source, holder, users
                )
            if source.kind != "Rollout" and (len(users) == 1 or not (holder and holder.replicas)):
                self._controllers.pop(source, None)
                if len(users) == 1:
                    self._parents.add(source, users[0], _names(holder.spec) if holder else None)
                    self._scaled_through[users[0]].append(source)

    def _merge_primaries(self, pods: dict[Owner, list[Pod]]) -> None:
        """Makes one workload of each Flagger primary and its original, without the canary pods."""
        for key, primary in self._primaries.items():
            if key in self._controllers and primary in self._controllers:
                self._controllers[key] = flagger.with_primary(
                    self._controllers[key], self._controllers.pop(primary)
                )
                self._examples.pop(primary, None)
                pods[key] = pods[primary]
                self._autoscalers[key] = list(
                    flagger.autoscalers(self._autoscalers[key], self._autoscalers[primary])
                )

    def _finished(self, key: Owner, pods: list[Pod], annotations: Labels) -> Workload:
        workload = self._controllers.get(key) or self._from_example(key)
        from_pod = key.kind == "Pod" or key not in self._controllers
        example = self._examples[key].pod if from_pod else None
        if key.kind == "Pod" and key in self._controllers:  # not one of the pods that it starts
            example = next(pod for pod in pods if not pod.owner)
        scaled = (key, *self._scaled_through.get(key, ()))
        return structs.replace(
            with_pods(workload, pods, self._parents, example),
            annotations=layered(annotations, workload.annotations),
            autoscalers=tuple(
                structs.replace(autoscaler, triggers=self._triggers.get(autoscaler.scaled_object))
                for each in scaled
                for autoscaler in self._autoscalers.get(each, ())
            ),
        )

    def _from_example(self, key: Owner) -> Workload:
        example, reference = self._examples[key], self._references.get(key)
        api_version = reference.api_version if reference else API_VERSIONS.get(key.kind, "")
        grouped = key.kind == "Job" and not reference
        return Workload(
            namespace=self._name,
            kind=key.kind,
            name=key.name,
            spec=example.spec,
            api_version=api_version or None,
            uid=reference.uid if reference else None,
            labels=example.labels,
            annotations=own_annotations(example.annotations),
            batch=key.kind in ("Job", "CronJob") or example.rank[0] != _SERVING_POD,
            change_at=(
                patch_targets.of_job_group(key)
                if grouped
                else patch_targets.of_unread_owner(key, api_version)
            ),
        )


def _with_plain_kinds(namespace: Namespace) -> Namespace:
    """Drops the API group from each kind, unless two workloads would then have the same key."""
    plain = {each.key: without_group(each.key) for each in namespace.workloads}
    counts = Counter(plain.values())
    renamed = {
        old: new
        for old, new in plain.items()
        if new != old and counts[new] == 1 and new not in namespace.parents
    }
    if not renamed:
        return namespace

    def moved(pod: Pod) -> Pod:
        return structs.replace(pod, owner=renamed[pod.owner]) if pod.owner in renamed else pod

    workloads = (
        structs.replace(w, kind=renamed.get(w.key, w.key).kind, pods=tuple(map(moved, w.pods)))
        for w in namespace.workloads
    )
    parents = {child: renamed.get(parent, parent) for child, parent in namespace.parents.items()}
    return structs.replace(namespace, workloads=tuple(workloads), parents=parents)


def _names(spec: PodSpec) -> frozenset[str]:
    return frozenset(each.name for each in spec.containers)


def _is_plain_run(pod: Pod, owner: Owner) -> bool:
    """Whether a Job's pod ended without trouble, and its name suffices to trace its usage."""
    return (
        owner.kind == "Job"
        and not (pod.active or pod.oom_kills or pod.incidents or pod.explained_since)
        and is_named_after(pod.name, owner)
    )


def with_pods(
    workload: Workload, pods: Sequence[Pod], parents: entries.Parents, example: Pod | None
) -> Workload:
    """Returns the workload with its pods and injected containers. `example` is a fallback spec."""
    spec, remarks = workload.spec, [workload.change_at]
    newest = max(pods, key=lambda pod: (pod.active, pod.created), default=None)
    if newest and not spec.containers:
        example = example or newest
    if example:
        spec = _with_injected_marked(example.spec, parents.containers(example.owner))
        if others := _other_containers(spec, pods):
            remarks.append(patch_targets.of_other_containers(others))
    elif newest:
        spec = _as_admitted(spec, newest, parents.containers(newest.owner))
    if workload.change_at and spec.resources != Resources():
        remarks.append(patch_targets.POD_LEVEL)
    active = sum(pod.active for pod in pods)
    return structs.replace(
        workload,
        spec=spec,
        pods=tuple(pods),
        replicas=active if workload.replicas is None else workload.replicas,
        change_at=" ".join(filter(None, remarks)),
    )


def _with_injected_marked(spec: PodSpec, made_with: frozenset[str] | None) -> PodSpec:
    containers = (
        structs.replace(each, injected=made_with is not None and each.name not in made_with)
        for each in spec.containers
    )
    return structs.replace(spec, containers=tuple(containers))


def _as_admitted(template: PodSpec, pod: Pod, made_with: frozenset[str] | None) -> PodSpec:
    """Adds the pod's injected containers and its overhead to the template.

    `made_with` names the containers of the template, perhaps an older one, that made the pod.
    """
    known = {container.name for container in template.containers} | (made_with or set())
    # An init container runs beside the sidecars before it, so an injected one keeps its place.
    containers = list(template.containers)
    place = len(containers)
    for each in reversed(_with_injected_marked(pod.spec, frozenset(known)).containers):
        names = [container.name for container in containers]
        if each.injected:
            containers.insert(place, each)
        elif each.name in names:
            place = names.index(each.name)
    containers.sort(key=lambda container: container.role == "main")
    return structs.replace(template, containers=tuple(containers), overhead=pod.spec.overhead)


def _other_containers(spec: PodSpec, pods: Sequence[Pod]) -> list[str]:
    live = {each.name for pod in pods if pod.active for each in pod.spec.containers}
    return sorted(live - {each.name for each in spec.containers})
