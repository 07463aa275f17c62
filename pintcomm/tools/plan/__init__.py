"""Predicting the time of each layout of the ranks, and recommending one."""
