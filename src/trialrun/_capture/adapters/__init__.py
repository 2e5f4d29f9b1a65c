"""One small adapter for each library that a script may use. None imports its library."""
