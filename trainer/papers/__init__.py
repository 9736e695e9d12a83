"""The methods of Ausin et al. and Ju et al. This is the only package that needs torch."""
