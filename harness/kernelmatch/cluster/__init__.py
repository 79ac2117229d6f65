"""Runs `run`, `verify` or `tune` on a Dask cluster, for `--scheduler`.

The client (`dispatch`) sends a `JobBundle` to each Dask worker, surveys their devices, and hands
out shares of the plan. A share is a Dask task (`worker_tasks`), which has a `RemoteRunner` process
call the same entry point as a local command. Finished cases come back while the task is running.
"""
