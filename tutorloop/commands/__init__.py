"""One module per group of commands. Each reads its options, calls the Python API and prints the result."""
