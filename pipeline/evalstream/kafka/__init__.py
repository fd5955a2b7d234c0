"""Topics as the source and the sink of the engine, and sending traffic to them."""
