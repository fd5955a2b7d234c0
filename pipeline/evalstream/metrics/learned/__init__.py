"""Metrics that run a trained model. Importing this needs only the base install."""

from evalstream.metrics.learned.embedder import Embedder

__all__ = ["Embedder"]
