"""Turning a run's events into a result, in memory or on the disk, and resuming from one."""
