"""Reading and editing the files that hold flags."""
