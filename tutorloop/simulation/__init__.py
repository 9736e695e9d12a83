"""The simulated class: students who speak the public event contract and nothing else."""
