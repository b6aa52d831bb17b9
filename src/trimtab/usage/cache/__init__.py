"""This package keeps each namespace's History on disk, so that a run reads only the new hours."""
