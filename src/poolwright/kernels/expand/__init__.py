"""From each window to all its taps: im2col."""
