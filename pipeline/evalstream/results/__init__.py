"""Reading results back: the one parser, and the one rule for merging repeats."""
