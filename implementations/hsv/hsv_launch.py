"""The block sizes that the tuned kernels can take. The first is the default."""

# In CUDA, a thread stores at most one of a tile's odd bytes, of which there can be 34.
SPACE = {"threads": [256, 64, 128, 512]}
