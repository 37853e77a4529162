"""Shows graphs and call sites: as a widget, a saved page, an SVG or plain text."""
