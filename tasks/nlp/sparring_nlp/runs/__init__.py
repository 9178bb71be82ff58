"""Text on the command line: runs and audits."""
