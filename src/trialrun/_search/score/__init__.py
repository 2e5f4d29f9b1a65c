"""The one rule for a run's score: the point of its training at which all its metrics are read."""
