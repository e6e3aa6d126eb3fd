"""Point estimates, alone and in ensembles."""
