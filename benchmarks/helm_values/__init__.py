"""Times `apply --files` on Helm releases. See docs/performance.md."""
