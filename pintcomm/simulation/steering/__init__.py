"""A case that Python steps, looks at and changes."""
