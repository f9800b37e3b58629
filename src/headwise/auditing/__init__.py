"""Why a good score may not hold: checks of the data, the model and its training."""
