"""What a fit leaves: the means to predict the targets of a task."""
