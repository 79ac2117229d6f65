"""Runs the verifier and the samplers inside the test's own process."""

from kernelmatch.backends import open_backend
from kernelmatch.measuring.samplers import SAMPLERS
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.probes import probes_for
from kernelmatch.verification.transfers.pipeline import TransferPipeline
from kernelmatch.verification.verifier import Verifier, verify_probes

COPYING_SCOPES = ("upload", "download")


def verify_on_numpy(operation, kernel, returns=False):
    verify_probes(open_backend("numpy"), operation, CompiledKernel(kernel, returns))


def verify_with_parameters(backend, operation, compiled):
    """Return the notes on changed parameters, and the probes that the kernel supported."""
    verifier = Verifier(backend, compiled)
    probes = verifier.verify_probes(probes_for(operation))
    return verifier.verify_parameters(probes), probes


def sample_each_scope(backend, probes, compiled):
    """Yield a sample of each scope that the backend has, and check the kernel after each."""
    buffers = GuardedBuffers(backend, probes.ordinary, TransferPipeline(backend, probes.operation))
    verifier = Verifier(backend, compiled)
    verifier.check(buffers)
    for scope, make_sampler in SAMPLERS.items():
        if not (backend.shares_host_memory and scope in COPYING_SCOPES):
            yield make_sampler(buffers, buffers.bind_problem(compiled))()
            verifier.recheck(buffers)
