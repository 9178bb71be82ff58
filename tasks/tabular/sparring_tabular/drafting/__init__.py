"""`sparring threat`: a threat file, drafted from what a table's rows show.

A rule forbids rows, and so makes the attacker weaker. One is drafted only if every row keeps it and many bear it out.
"""
