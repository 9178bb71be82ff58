"""Runs: a folder that holds settings, history, models, a checkpoint and figures, and what fills and reads it."""
