"""What a policy is: its stored form, the decision rule, and its versions in MLflow."""
