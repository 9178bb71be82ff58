"""A guard in front of a text model: it undoes disguises, reveals hidden text, and scores overlapping windows."""
