"""A threat model's rules over concrete rows.

`CellLimits` says what each cell may do on its own. A `Rule` forbids some of the rows that this leaves, and there is a
module for each kind. `RowRules` joins them, and is what attacks, verifiers and reports ask.
"""
