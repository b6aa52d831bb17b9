"""This package plans the edits of `apply --files` to manifests, Kustomize overlays and Helm values.

`planner` is the entry point. `catalog` finds a workload among the builds of `kustomize`, `desired`
lists its new values, `edit_sites` chooses where to write them, and `yaml_edits` changes the text.
`deployments` reads Argo CD's and Flux's objects to learn which clusters each file reaches, and
`helm` finds and checks the edits to a release's values by rendering its chart.
"""
