"""What the loop is given: targets, a loss and a validation for each task."""
