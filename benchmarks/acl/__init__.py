"""Exported layers beside the Arm Compute Library, under qemu: their results and instructions."""
