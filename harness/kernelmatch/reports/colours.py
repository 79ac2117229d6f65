"""One colour for each library, from the Okabe-Ito set for colour-blind readers."""

COLOURS = {
    "numpy": "#737373",
    "numba-cpu": "#e69f00",
    "opencv": "#cc79a7",
    "pycuda": "#009e73",
    "pyopencl": "#d55e00",
    "cupy": "#0072b2",
    "numba-cuda": "#56b4e9",
}
