"""`opt --report`: one HTML page that shows each function after each pass."""

from .page import html_report

__all__ = ["html_report"]
