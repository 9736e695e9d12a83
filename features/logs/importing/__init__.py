"""Brings log files into the warehouse: once, whole or not at all. `importer.import_files` is the entry."""
