"""The neural-network operators, the layer objects, and introspection (`infer`, `validate` and `explain`)."""
