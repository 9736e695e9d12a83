"""The live path: Faust workers, checkpoints, the sink and the HTTP gateway."""
