"""Charts as plain data: Plotly figures, and columns of points for the curves."""
