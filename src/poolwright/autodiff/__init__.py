"""Calls as plain data, the forms of their results, and their derivatives, for any framework."""
