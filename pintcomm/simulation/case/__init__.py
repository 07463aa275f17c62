"""A case as a model: its form on a rank's device, its memory, and the warnings about its run."""
