"""The split that runs use, for a recipe that cuts its own data."""

from sparring.core.examples import stratified_split

__all__ = ["stratified_split"]
