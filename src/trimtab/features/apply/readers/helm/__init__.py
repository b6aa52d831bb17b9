"""Finds Helm charts, and renders them with the user's own `helm`."""

from trimtab.features.apply.readers.helm.renderer import Helm

__all__ = ["Helm"]
