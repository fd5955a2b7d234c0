"""Rows to turns: one module for each format. `decoder.Shape` says what each must have."""
