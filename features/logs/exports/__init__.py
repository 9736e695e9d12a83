"""Writes the warehouse out for other tools. `exporter.export` is the entry."""
