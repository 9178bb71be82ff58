"""Evasions of the whole message, alone and together with edits."""
