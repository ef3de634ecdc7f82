"""The contract's model, the rules that it implies, and its partitions."""
