"""This package reads the live objects and the manifest files that `apply` changes."""
