"""Reading text: what the local metrics share."""
