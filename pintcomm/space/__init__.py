"""Grids, their transforms on one rank or many, and moving modes between grids."""
