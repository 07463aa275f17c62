"""The layout of a result: what its files hold, and how they are read."""
