"""The root of the repository, for tests that read its docs, examples or chart."""

from pathlib import Path

PROJECT = Path(__file__).parents[2]
