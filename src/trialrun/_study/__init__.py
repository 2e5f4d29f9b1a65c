"""The coordinator: ask, launch, answer reports, resume, stop."""
