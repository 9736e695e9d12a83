"""The default learner: it learns only how actions differ, after taking out what each student brought."""
