"""Pure joining of decisions into recommendations for whole pods and namespaces."""
