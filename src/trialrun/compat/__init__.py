"""Front ends with the spelling of other tuners: `optuna` and `keras_tuner`."""
