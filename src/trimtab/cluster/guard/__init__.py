"""This package is the only code that writes to a cluster. `guard.Guard` is its entry point.

A step (`model.Step`) is one write to a workload, an HPA or a pod. It passes these, in order:

1. No earlier step that it depends on was refused (`logic.sequence`).
2. Its namespace is not protected (`logic.protections`), and trimtab is not paused (`pause`).
3. The object still exists, and its fields have their planned old values (`writes.still_to_do`).
4. Neither the object, its Namespace nor any owner has opted out (`logic.protections`).
5. It would restart no pod that has a do-not-disrupt annotation (`logic.protections`).
6. If it is an undo, it lowers no memory limit too near to the usage (`logic.runs`).
7. The API server accepts it in a dry run (`writes.try_dry_run`).
8. If it stops a pod, nothing is lost, and the replacement is admitted and fits (`disruptions`).
9. The cool-down, the hourly caps and the PDBs allow it (`logic.ledger`, with `logic.pdbs`).

An undo and a rollback pass a pause and an opt-out. So do automation's steps that give back what it
took, which also pass a protected namespace, the cool-down and the caps.

`checks` runs 2 to 8. The guard then counts the step and saves its undo record (`records`), checks
the pause and the object's own annotations again, writes, and leaves an Event (`writes`).

Steps on Nodes go through `nodes`. `publishing`, `leadership`, `registration` and `moves` write
trimtab's own objects, which need none of these checks.
"""
