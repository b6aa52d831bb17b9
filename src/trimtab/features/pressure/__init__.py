"""This package holds `pressure`, which taints nodes with a full disk and evicts pods from them."""
