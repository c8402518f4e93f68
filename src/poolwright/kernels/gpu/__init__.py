"""GPU schedules, written once for OpenCL C and PTX."""
