"""This package reproduces the arithmetic of Kubernetes' HorizontalPodAutoscaler controller.

metrics.py computes the replicas that each metric asks for, and controller.py makes the decision.
conversion.py works out what an HPA means for a container's request.
"""
