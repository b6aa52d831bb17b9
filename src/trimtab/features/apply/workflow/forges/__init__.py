"""Reads and changes pull requests through the REST APIs of GitHub, GitLab and Gitea.

`dialects` says how the three differ, `api` sends calls, and `client` implements `Forge` on those.
"""

from trimtab.features.apply.workflow.forges.client import connect

__all__ = ["connect"]
