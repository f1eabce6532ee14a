"""Reports. One page feeds both the notebook and the HTML file."""
