"""The graph of operators, which every model's reader translates to.

`graph` has its types, `patterns` rewrites it once, `interpreter` runs it node by node, and `executor` chooses between
that and a lowered trace for each shape.
"""
