"""A worker's partitions: who owns them, what a record does to them, and their checkpoints."""
