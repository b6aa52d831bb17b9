"""This package plans the edits of `apply --files` to plain manifests and Kustomize overlays.

`planner` is the entry point. `catalog` finds a workload among the builds of `kustomize`, `desired`
lists its new values, `edit_sites` chooses where to write them, and `yaml_edits` changes the text.
"""
