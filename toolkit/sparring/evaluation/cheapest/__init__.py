"""How much attack each example needs.

search     the order of the work on a batch, as the evaluator's last step
ledger     each example's cheapest evasion and largest proved budget so far
budgets    the budgets at which any threat is tried
gradients  the short way for a network within a ball
solving    the exact way, where a verifier finds evasions too
figures    what half of the examples need
"""
