"""What researchers send to the workers: deployments and withdrawals."""
