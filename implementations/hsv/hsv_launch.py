"""The tuning space of the tuned hsv kernels."""

# The first value is the default. A block needs at least 34 threads: a tile can have that many bytes
# outside its aligned words, and a CUDA thread stores at most one of them.
SPACE = {"threads": [256, 64, 128, 512]}
