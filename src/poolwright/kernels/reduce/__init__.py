"""From each window to one result: pooling."""
