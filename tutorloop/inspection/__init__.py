"""Looking into decisions after the fact, for `explain` and the console."""
