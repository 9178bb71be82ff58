"""Lower bounds on a ReLU network's margins over a whole region of inputs.

A proof that one example cannot be broken goes through these modules in turn:

    tracing     watches one forward pass, and copies the module into a plain list of `layers`
    steps       the torch calls that it understands
    regions     the set of inputs that the attacker can reach
    intervals   cheap bounds on every layer's output over that set
    crown       tighter, linear bounds on the label's lead over each rival class
    splitting   bounds a ReLU's two cases apart, where one bound is not enough
    checking    compares the copy with the module itself, at corners of the region

The example is proved when the lower bound on each lead is above zero.
"""
