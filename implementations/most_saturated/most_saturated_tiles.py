"""The tile that one block of a tuned kernel searches. most_saturated_tuned.cu repeats these."""

TILE_THREADS = 512
LOADS = 4
"""Of 16 pixels each, for each thread: enough bytes in flight to fill the memory bus."""
TILE = 16 * LOADS * TILE_THREADS
