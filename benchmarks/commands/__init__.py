"""Times every command, output format and Python function on inputs of several sizes."""
