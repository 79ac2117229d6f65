"""What the backends on NVIDIA's cards share, all of it through the CUDA driver API."""
