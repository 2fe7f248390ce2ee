"""Pure builders of what the pages show: Plotly figures, table cells and HTML."""
