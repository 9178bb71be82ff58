"""Fitting a user's model again: the same steps, the same kind of last step, and the same hyperparameters."""
