"""Always-on observability for CUDA programs."""
