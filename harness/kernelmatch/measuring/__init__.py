"""Verifies and times cases, for `run`, `verify`, `tune`, the gate and the pytest plug-in.

A user's code runs only in worker processes, one for each backend. One case takes this path:

1. `runner.Runner` plans the run, and makes a `trial.Trial` for each case.
2. The trial calls its `clients.BackendClient`, which starts a `backend_worker.BackendWorker`.
3. The worker compiles the kernel, and verifies it on the probes and then on the workload.
4. `interleaving` has the workload's trials take turns in the rounds of `timing_loop`. `samplers`
   defines what is inside each scope's clock, and `clocks` takes one sample.
5. The worker verifies the kernel again. A failure at any step leaves the trial with no times.
6. `recorder.Recorder` adds the case to the run, and saves the run file.

`tuning` is a run in which implementations first search for their best configurations.
"""
