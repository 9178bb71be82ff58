"""A run's model as a folder with a `serve.py`, which needs neither Sparring nor torch."""
