"""The `poolwright` command."""
