"""`replay --follow`: finishing retries as they come, at a pace that a judge can take."""
