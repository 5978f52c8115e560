"""Typed records, settings and errors. Nothing here touches the platform."""
