"""The plain data and the utilities that every other folder builds on.

What plug-ins declare: definitions, decorators, chain, search_space, plain_functions
What a user selects: selection, plugin_sources, parameter_values, presets, stated_tolerance
Fixed tables and names: libraries, scopes, ids, sizes
Arrays and their shapes: arrays, array_pool, call_signature, shape_rule
Errors and wording: errors, failure, tracebacks, text, units, progress, notebook
Files: atomic_write, output_paths, disk_cache, plugin_cwd
Processes and threads: workers/, parallel, host_lock, forks, machine
Inspecting a user's code: fingerprint, python_signatures, source_pickler, randomness/
"""

__version__ = "0.1.0"
