"""Results as people read them, drawn from plain result objects."""
