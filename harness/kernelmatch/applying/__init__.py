"""Runs an operation for its result, for `kernelmatch apply` and `km.apply`.

A `Dispatcher` chooses the implementation. The `ApplyEngine` takes chunks of input from a
`ChunkReader` and runs them on an `Executor`. A `ResultAssembler` puts the results together.
"""
