"""Decides which of the user's sources go to which input of an operation, in each job."""

from collections.abc import Mapping, Sequence

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.formats.ndarrays import ArraySource, UniformSource
from kernelmatch.formats.source import Source
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.workloads.binding import BoundInput, bind_groups, bind_in_order


def named_sources(
    operation: Operation,
    named: Mapping[str, Sequence[Source] | float],
    positional: Sequence[Source],
) -> dict[str, Sequence[Source]]:
    """Return the sources of the inputs that were given by name, making one for each number.

    A number stands for a uniform image as large as the others, unless the input is a scalar.
    """
    rules = dict(zip(operation.input_names, shape_rule_of(operation).inputs, strict=True))
    groups = {name: value for name, value in named.items() if isinstance(value, Sequence)}
    images = [*positional, *(source for group in groups.values() for source in group)]
    for name, value in named.items():
        if isinstance(value, Sequence):
            continue
        if not rules[name].axes:
            groups[name] = [ArraySource(f"{value:g}", value, "plane")]
        elif images:
            groups[name] = [UniformSource(value, images[0].size)]
        else:
            raise KernelmatchError(f"{name}={value:g} has no size; give an image as input too")
    return groups


def assign_sources(
    operation: Operation,
    positional: Sequence[Source],
    named: Mapping[str, Sequence[Source]],
    leading_index: int,
    notes: list[str],
) -> list[list[BoundInput]]:
    """Return the inputs of each job.

    Named inputs are the same in every job. If just one input is left, each positional source makes
    a job, unless that input is a stack. Otherwise there is one job, which takes them in order.
    """
    names, rules = operation.input_names, shape_rule_of(operation).inputs
    stacks = {name for name, rule in zip(names, rules, strict=True) if rule.kind == "stack"}
    unnamed = [name for name in names if name not in named]
    for name, group in named.items():
        if len(group) > 1 and name not in stacks:
            raise KernelmatchError(
                f"{name} names {len(group)} files; give one, such as their stack_median"
            )
    if len(unnamed) == 1 and positional:
        groups = [positional] if unnamed[0] in stacks else [[source] for source in positional]
        return [
            bind_groups(operation, [named.get(name, group) for name in names], leading_index)
            for group in groups
        ]
    if len(positional) != len(unnamed) and (named or not stacks):
        or_pictures = ", or colour pictures" if operation.via else ""
        options = " ".join(f"--param {name}=FILE" for name in names[1:])
        raise KernelmatchError(
            f"{operation.name} takes {len(names)} inputs ({', '.join(names)}){or_pictures}, but "
            f"got {len(positional) + len(named)}; give one for each, in order, or any number for "
            f"{names[0]} and the others by name ({options})"
        )
    if named:
        remaining = iter(positional)
        groups = [named[name] if name in named else [next(remaining)] for name in names]
        inputs = bind_groups(operation, groups, leading_index)
    else:
        inputs = bind_in_order(operation, positional)
    notes += notes_on_assignment(inputs)
    return [inputs]


def notes_on_assignment(inputs: Sequence[BoundInput]) -> list[str]:
    """Say which file became which input, since a folder or a pattern gives them in name order."""
    sources = [bound.first_source for bound in inputs]
    if len({source.name for source in sources}) < 2 or not all(source.path for source in sources):
        return []
    return [", ".join(f"{bound.name} is {bound.first_source.name}" for bound in inputs)]
