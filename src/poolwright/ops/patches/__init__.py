"""The operators on patches: im2col, col2im and convolution."""
