"""The run directory, its config, its lease, and what is checked before it starts."""
