"""This package holds `trimtab apply`, `undo`, `pause` and `resume`."""
