"""The default learner: an R-learner of how actions differ, on residuals from the outcome baseline."""
