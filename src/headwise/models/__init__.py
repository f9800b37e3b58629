"""Whole models, built from a spec, and what runs them."""
