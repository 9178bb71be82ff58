"""An ONNX network as torch calls, which have gradients and which proofs can follow.

    network     `load_onnx`: reads the graph, runs it, and checks it against ONNX Runtime
    operators   the table from each operator to a function in `arithmetic`, `layers` or `shapes`
    served      for audits: ONNX Runtime gives every answer, and the graph only gradients and proofs

An operator's function takes the node's inputs in order, and its attributes by name. So a node with an attribute that
the function lacks does not fit, and is refused. Many attributes became inputs in later versions of ONNX, and one
parameter then takes either.
"""
