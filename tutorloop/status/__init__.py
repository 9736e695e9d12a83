"""`tutorloop status`."""
