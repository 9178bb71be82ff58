"""Lower bounds on a ReLU network's margins over a whole region of inputs.

A proof that one example cannot be broken goes through these modules in turn:

    tracing     watches one forward pass, and copies the module into a plain list of `layers`
    steps       the torch calls that it understands; `maxima` writes max pooling with ReLUs
    regions     the set of inputs that the attacker can reach
    intervals   cheap bounds on every layer's output over that set
    crown       tighter, linear bounds on the label's lead over each rival class
    splitting   bounds a ReLU's two cases apart, where one bound is not enough
    checking    compares the copy with the module itself, at corners of the region

Splitting gets its bounds from `layer_bounds`, which suit any region and a whole batch. One example in a box gets
stronger ones, through `one_example`:

    condensing        leaves only the ReLUs whose sign can change
    planes            bounds each of those from above by a plane over all of its inputs
    condensed_bounds  the lower bound from lines, chords, planes and splits

The example is proved when the lower bound on each lead is above zero.
"""
