"""The kernels for medians and other quantiles."""
