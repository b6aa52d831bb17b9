"""This package defines trimtab's custom resources, which are stored formats.

`make docs` generates the CRDs from these structs. A field's docstring becomes its description, and
a dict in `Annotated` is added to its schema.
"""
