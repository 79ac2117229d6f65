"""The block sizes that the tuned kernels can take. The first is the default."""

SPACE = {"threads": [256, 64, 128, 512, 1024]}
