"""This package reads HPAs, and the scales, pods and metrics that their controller uses."""
