"""Gives the webhook the rules that decide which Policy governs a workload."""

from trimtab.features.recommend.logic.policy_scopes import PolicyScope, matching_policies, scope_of

__all__ = ["PolicyScope", "matching_policies", "scope_of"]
