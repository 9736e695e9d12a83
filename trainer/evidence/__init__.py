"""Off-policy evidence: how much better a policy would teach, judged on students it never saw."""
