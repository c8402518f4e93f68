"""Races between poolwright, other libraries and the memory floor."""
