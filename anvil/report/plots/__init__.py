"""The figures of a report, drawn by matplotlib as inline SVG that the stylesheet colours."""
