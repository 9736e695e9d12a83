"""How a policy answers a request: the decision rule, constraints and explanations."""
