"""What the model can call, one file for each family."""
