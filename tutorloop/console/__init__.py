"""The console: a read-only web page on the live class, its students and its models."""
