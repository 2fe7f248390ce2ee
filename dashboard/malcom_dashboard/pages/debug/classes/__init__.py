"""Why this class: from the confusion matrix to the channels behind one prediction."""
