"""This package sizes the memory of a JVM, Go or Node.js container by its heap.

A runtime's working set shows how much heap it was given, rather than how much it needs.

1. stated.py says what a heap setting alone demands of the memory limit.
2. facts.py joins that setting with the runtime's metrics, and works out the needed heap.
3. plans.py turns the facts into floors for the request and the limit, for the present heap or for
   the needed one. sizing/steps.py sizes the container within those floors.
4. rows.py describes the heap in the row, and spells the flags that `--resize-heap` rewrites.
"""
