"""What a study's trials read and ran, so that scores from before and after a change never mix."""
