"""Hold what tracing has shown about a function, and work out which sizes its ports take."""

from typing import NamedTuple

from kernelmatch.functions.dims import DimMap


class TraceFacts(NamedTuple):
    """The defaults are for a function that could not be traced."""

    loop_limits: tuple[str, ...] = ()
    """The parameters that the end of a loop depends on."""
    free_axes: tuple[frozenset[str], ...] = ()
    """For each axis of each input, the ports' free lengths that it follows."""
    fixed_parameters: frozenset[str] = frozenset()
    may_repeat_passes: bool = True
    """Whether a loop may pass over whole arrays more than once."""
    has_computed_lengths: bool = False

    def tied_lengths(self, dims: DimMap) -> tuple[int | None, ...]:
        """For each length of the size, return the first that the ports tie it to, or None if fixed.

        A length that is free is tied to itself.
        """
        axis_dims = [dim for input_dims in dims.input_dims for dim in input_dims]
        axes = list(zip(axis_dims, self.free_axes, strict=False))
        held = {free for dim, free in axes if dim is None} | {frozenset[str]()}
        fixed = {dim.size_axis for dim, free in axes if dim and free in held}
        arguments = dims.length_arguments.items()
        fixed |= {dim.size_axis for name, dim in arguments if name in self.fixed_parameters}

        def leader(size_axis: int) -> int | None:
            own = {free for dim, free in axes if dim and dim.size_axis == size_axis}
            tied = {size_axis, *(dim.size_axis for dim, free in axes if dim and free in own)}
            return None if tied & fixed else min(tied)

        return tuple(map(leader, range(len(dims.example_size))))
