"""HTML views, made from plain rows."""
