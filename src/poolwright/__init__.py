"""Pooling and im2col on generated SIMD and GPU kernels."""
