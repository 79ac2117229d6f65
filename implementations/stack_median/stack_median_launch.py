"""The block sizes that the tuned kernels can take. The first is the default."""

# A block of more than 256 threads would not have the registers for the longest network.
SPACE = {"threads": [128, 32, 64, 256]}
