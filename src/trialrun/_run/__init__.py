"""The active run and its flags. It reports to whatever it is handed."""
