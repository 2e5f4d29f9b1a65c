"""The private folder itself: under an overlay, or made of copies."""
