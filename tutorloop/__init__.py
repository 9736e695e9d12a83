"""The front door: command line, local stack, client and simulated class."""
