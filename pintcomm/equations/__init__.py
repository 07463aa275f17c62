"""From text to a checked expression, and on to a linear symbol and pointwise kernels."""
