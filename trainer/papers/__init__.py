"""The methods of Ausin et al. and Ju et al. This is the only package that needs torch."""

from trainer.papers.induction import fit
from trainer.papers.tasks import make_tasks

__all__ = ["fit", "make_tasks"]
