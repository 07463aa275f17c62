"""The values of `noise`, `smooth_noise` and `white_noise`, which are alike on every layout."""
