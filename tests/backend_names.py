from kernelmatch.backends import backend_class
from kernelmatch.backends.cuda_base import CudaBackend
from kernelmatch.model.libraries import BACKENDS

HOST_BACKENDS = tuple(name for name, each in BACKENDS.items() if each.is_host)
CUDA_BACKENDS = tuple(name for name in BACKENDS if issubclass(backend_class(name), CudaBackend))
