"""Typed records, settings and errors. Nothing here touches the platform."""

VERSION = "0.1.0"
FORMAT_VERSION = 3
