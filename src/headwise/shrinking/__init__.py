"""Smaller and faster models that answer as a given one does."""
