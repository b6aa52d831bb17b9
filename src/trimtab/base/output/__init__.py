"""This package writes JSON, YAML, Markdown and terminal text."""
