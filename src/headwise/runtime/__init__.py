"""The model folder and everything that runs a model, without torch."""
