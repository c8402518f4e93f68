"""Reducers, schedules, and the registry that pairs them with a problem."""
