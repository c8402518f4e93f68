"""The window model that all three families of kernels share."""
