"""Reading a trial's results, checking that they are whole, and scoring them."""
