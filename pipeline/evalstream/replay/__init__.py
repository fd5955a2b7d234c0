"""Finishing retries, rereading dead letters and backfilling metrics, outside the group."""
