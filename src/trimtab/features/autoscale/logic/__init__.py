"""This package explains what an HPA decides, and works out what it should be set to."""
