"""This package reads the files that users give to trimtab: saved reports and crane's config."""
