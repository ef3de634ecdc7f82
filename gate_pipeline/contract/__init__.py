"""What was agreed: the model, how it loads, and the rules that it implies."""
