"""Tables on the command line: runs, audits, their reports and exports."""
