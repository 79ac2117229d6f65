"""SciPy's fast Fourier transforms, which take the arguments that NumPy's do."""

from scipy import fft

from kernelmatch.compiler.numpy_ops.fourier import handle_transforms

handle_transforms(fft)
