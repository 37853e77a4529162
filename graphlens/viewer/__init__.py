"""Rendering: the widget, the exported page and the static outline."""
