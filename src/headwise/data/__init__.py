"""Reading, writing, splitting, tokenising and batching."""
