"""Which pods to evict so that load spreads, or nodes empty, given where they would land."""
