"""What is wrong with a contract. The module of each part yields `Problems`, and `contracts` runs them in order."""
