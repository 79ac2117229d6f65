"""Worker processes, with a time limit for each step, named crashes and reliable clean-up.

A `WorkerGroup` owns the workers of a run. A `Worker` is the parent's handle on one process, which
runs `worker_main`. A stock pool would not do: it has no time limit for a step, does not say how a
process crashed, and leaves compilers running.
"""
