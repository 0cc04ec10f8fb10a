"""The default estimator: a trend plus a law of residuals."""
