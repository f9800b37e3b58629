"""Descriptions of models and of training runs."""
