"""Where flags come from: declarations, flags files, and a script's own arguments."""
