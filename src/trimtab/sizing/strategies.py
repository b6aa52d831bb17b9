"""Chooses a strategy that reads raw samples."""

from trimtab.sizing.estimates import SampleEstimator, Subject
from trimtab.sizing.peers.crane import CraneEstimator
from trimtab.sizing.peers.krr import KrrEstimator
from trimtab.sizing.peers.vpa import VpaEstimator
from trimtab.sizing.settings import Settings


def sample_estimator(subject: Subject, settings: Settings) -> SampleEstimator:
    """Returns the estimator that gives the chosen tool's exact figure from raw samples."""
    if settings.crane:
        return CraneEstimator(subject, settings.crane.settings_for(subject.workload))
    return VpaEstimator(subject) if settings.strategy == "vpa" else KrrEstimator(subject)
