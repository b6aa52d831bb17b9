"""Makes, keeps and loads the machine code of the loops that `base/compiling.py` marks."""
