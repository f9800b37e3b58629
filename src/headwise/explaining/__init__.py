"""Which words or regions decided an answer, and how far that can be trusted."""
