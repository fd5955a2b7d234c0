"""Spans, from OTLP or from an export, and the chat messages in them."""
