"""Table models from any library, as they are served."""
