"""Adapters for the array types of other libraries."""
