"""Running an operation for its result: `kernelmatch apply` and `km.apply`."""
