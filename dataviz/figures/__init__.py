"""Binned tables to plotly figures, as plain dicts: validating them would cost more than drawing them."""
