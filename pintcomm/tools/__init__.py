"""Work around the solver: studies, scans, and checks of a machine."""
