"""What a trial's folder is to hold: which paths are private, shared, frozen, copied or linked."""
