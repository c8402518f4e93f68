"""The kernel builder and its printers, which know nothing of pooling."""
