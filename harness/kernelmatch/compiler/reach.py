"""Whether a trace shows that each row of an image comes from that row of the inputs alone."""

import re
from itertools import pairwise

from kernelmatch.compiler.graph import Program, index_of, walk
from kernelmatch.compiler.record import Recording


def goes_by_rows(program: Program, recording: Recording) -> bool:
    """For any size and any parameters, so the trace must have assumed nothing of either."""
    if len(program.sweeps) != 1 or recording.conditions or recording.known.fixed:
        return False
    (sweep,) = program.sweeps
    if sweep.reduction or len(sweep.shape) != 2 or sweep.targets != program.outputs[:1]:
        return False
    here, height = index_of(sweep.shape), {*sweep.shape[0].names}
    lengths = [
        *recording.derived,
        *recording.fallible,
        *(source for source, _ in recording.numbers),
    ]
    return (
        not height & {word for each in lengths for word in re.findall(r"\w+", each)}
        and all(each.op != "region" for each in walk(sweep.values))
        and all(here in {*pairwise(each.detail[1])} for each in sweep.loads)
        and all(sweep.shape in {*pairwise(each.shape)} for each in program.inputs)
    )
