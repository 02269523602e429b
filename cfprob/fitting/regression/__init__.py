"""Identified formulas on continuous covariates, estimated by regression."""

from cfprob.fitting.regression.findings import estimate_by_regression

__all__ = ["estimate_by_regression"]
