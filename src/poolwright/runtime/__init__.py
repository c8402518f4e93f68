"""Compiling, caching, memory and threads."""
