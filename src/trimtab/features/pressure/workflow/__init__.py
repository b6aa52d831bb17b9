"""This package runs `pressure`. The command and the operator both call `PressureController`."""
