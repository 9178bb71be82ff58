"""Users' tables: numbers as people write them, and attacked cells put back into their frames."""
