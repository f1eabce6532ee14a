"""The dashboard, in ipywidgets."""
