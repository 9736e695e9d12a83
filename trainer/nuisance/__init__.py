"""Nuisance models, which learners and evidence share: outcome baselines and propensities."""
