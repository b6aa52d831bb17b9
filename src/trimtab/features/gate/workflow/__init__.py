"""This package samples usage while something else runs, and then checks what was used."""
