"""What a method does to u' = λu: where it is stable, and how fast its iterations converge."""
