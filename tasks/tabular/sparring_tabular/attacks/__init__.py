"""Attacks on concrete rows."""
