"""Setting a study up: its file, its roster and who goes into which arm."""
