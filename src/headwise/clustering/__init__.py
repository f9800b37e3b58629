"""Topics from vectors and words. No torch."""
