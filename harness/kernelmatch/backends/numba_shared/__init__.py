"""What the two Numba backends share: fingerprints of jitted code, and its cache on disk."""
