"""From labelled data to a saved classifier: the stages around the loop."""
