"""The GPU benchmark. It needs an NVIDIA GPU and PyTorch, and uses JAX and PyOpenCL if asked."""
