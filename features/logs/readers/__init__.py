"""Readers for the logs that a lab already has. `formats` recognises a file; `log.read_events` yields its events."""
