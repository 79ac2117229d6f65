"""A case's one life cycle, which `run`, the gate and the pytest plug-in all follow."""
