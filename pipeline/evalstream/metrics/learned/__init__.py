"""Metrics that run a trained model. Importing this needs only the base install."""
