"""This package decides one container's requests and limits from its usage history, with no I/O.

To find out why a row of a report got its figure, read the row's notes. A step that decides the
figure adds a note, so search for its code, such as "oom-floor". The steps run in this order:

1. evidence.py summarises the history, and coverage.py works out what is missing from it.
   Before that, hpa/headroom.py rescales any history from before a change of the workload's HPA.
2. A strategy makes the row's `estimate`. The default is in risk/, and the others are in peers/.
3. steps.py turns the estimate into a need. memory.py covers the peak and any OOM kills, and then
   come an HPA's floor (hpa/), the user's minimum and maximum, and specification.py.
4. steps.py moves the request to that need, unless the change is too small, the evidence does not
   allow the cut (cuts.py), or an HPA depends on the request. limits.py then decides the limit.
   For a JVM, Go or Node.js, heap/ gives steps 3 and 4 their floors, and may choose a new heap.
5. features/recommend/logic, which calls all of this, fits the whole pod into LimitRanges, quotas
   and nodes. That gives the row's `recommended`.

Amounts are in cores and bytes, and times in milliseconds, unless a module says otherwise.
"""
