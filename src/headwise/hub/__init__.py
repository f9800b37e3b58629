"""Hugging Face checkpoints: one engine, and one small table for each family."""

from headwise.hub.checkpoint import Checkpoint, open_checkpoint

__all__ = ["Checkpoint", "open_checkpoint"]
