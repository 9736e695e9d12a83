"""The methods of Ausin et al. and Ju et al. This is the only package that needs torch."""

from trainer.papers.induction import fit

__all__ = ["fit"]
