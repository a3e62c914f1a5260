"""The discrepancy that nobody stated: a family of Gaussian processes, averaged over."""
